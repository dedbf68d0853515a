"""Pretrained networks from timm and from Hugging Face. No code comes from a hub."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from unlearning.errors import FedforgetError, InputError
from unlearning.extras import optional
from unlearning.models.resampling import resample_by_products
from unlearning.protocol.documents import Json
from unlearning.settings import Recipe

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Only eager attention has all derivatives.
PLAIN = {"attn_implementation": "eager", "trust_remote_code": False}


@dataclass(frozen=True)
class Built:
    module: nn.Module
    mean: Sequence[float]
    spread: Sequence[float]


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except FedforgetError:
        raise
    except Exception as error:  # the hub's client raises many kinds
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(".")
        raise InputError(
            f"Cannot load {name}: {cause}. Check the name and the connection to the Hugging Face "
            "hub, or fill its cache beforehand."
        ) from None


def transformers() -> Any:
    library = optional("transformers", "hf")
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


def from_timm(recipe: Recipe, classes: int, download: bool) -> Built:
    timm = optional("timm", "timm")
    name = recipe.model.removeprefix("timm:")
    if not timm.is_model(name):
        raise InputError(
            f"timm has no model {name!r}. timm.list_pretrained() lists the names, such as "
            "timm:resnet18.a1_in1k."
        )
    with loading(recipe.model):
        config = timm.models.get_pretrained_cfg(name)
        sized: Json = {"img_size": recipe.image_size} if config and config.fixed_input_size else {}
        module = timm.create_model(name, pretrained=download, num_classes=classes, **sized)
    scale = timm.data.resolve_model_data_config(module)
    return Built(module, scale["mean"], scale["std"])


class HubClassifier(nn.Module):
    """A vision model of transformers, with a new linear head on its class token or mean."""

    def __init__(self, body: Any, classes: int) -> None:
        super().__init__()
        self.description = body.config.to_dict()  # from which it can be built without the hub
        self.body = getattr(body, "vision_model", body)
        if isinstance(getattr(self.body, "pooler", None), nn.Module) and list(
            self.body.pooler.parameters()
        ):
            self.body.pooler = None  # most checkpoints have no weights for it
        takes = inspect.signature(self.body.forward).parameters
        if "pixel_values" not in takes:
            raise InputError(f"{type(body).__name__} takes no images. Name a vision model.")
        self._options = {name: True for name in ("interpolate_pos_encoding",) if name in takes}
        resample_by_products(self.body)
        config = getattr(body.config, "vision_config", body.config)
        self.head = nn.Linear(
            getattr(config, "hidden_sizes", [0])[-1] or config.hidden_size, classes
        )

    def forward(self, images: Tensor) -> Any:
        states = self.body(pixel_values=images, **self._options).last_hidden_state
        return self.head(states[:, 0] if states.dim() == 3 else states.mean((2, 3)))


def from_transformers(recipe: Recipe, classes: int, description: dict[str, Any] | None) -> Built:
    """With a `description` nothing is downloaded, and the weights are left at random."""
    library = transformers()
    name = recipe.model.removeprefix("hf:")
    with loading(recipe.model):
        if description:
            config = library.AutoConfig.for_model(**description)
            body = library.AutoModel.from_config(config, **PLAIN).float()
            return Built(HubClassifier(body, classes), *IMAGENET)
        body = library.AutoModel.from_pretrained(name, use_safetensors=True, **PLAIN).float()
    try:
        scale, _ = library.ImageProcessingMixin.get_image_processor_dict(name)
    except OSError:
        scale = {}
    mean = scale.get("image_mean") or IMAGENET[0]
    spread = scale.get("image_std") or IMAGENET[1]
    return Built(HubClassifier(body, classes), mean, spread)
