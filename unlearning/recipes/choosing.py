"""What `method=auto` and `model=auto` choose. The method always erases."""

from collections.abc import Sequence

from unlearning.data.source import Description
from unlearning.registry import DEFAULT_METHOD, load_method
from unlearning.settings import RANDOM_FEATURES, Recipe, Settings

BACKBONE = "timm:resnet18.a1_in1k"
# Besides those of `TRAINING`, these say how a network is to be trained.
_OF_TRAINING = (
    *("freeze", "rounds", "local_epochs", "batch_size", "lr", "fraction", "precision"),
    *("lora_alpha", "lora_targets", "max_tokens"),
)


def chosen_method(settings: Settings, found: Sequence[Description]) -> str:
    if settings.method != "auto":
        return settings.method
    with_options = settings.options.keys()
    if settings.epsilon or DEFAULT_METHOD in with_options:
        return DEFAULT_METHOD
    if "fedwiper" in with_options:
        return "fedwiper"
    if not settings.is_labelled:  # FedWiper trains no stage of the network itself
        return "fedwiper" if settings.freeze == "auto" and not with_options else "retrain"
    # Texts must name their encoder, and a Dataset's floats have no random features.
    is_named = settings.model not in ("auto", RANDOM_FEATURES) and not found[0].text
    has_network = is_named or settings.weights or found[0].shape
    if not (has_network or with_options or _says_how_to_train(settings)):
        return DEFAULT_METHOD
    return "fedwiper" if settings.model == RANDOM_FEATURES else "retrain"


def _says_how_to_train(settings: Settings) -> bool:
    fields = Recipe.model_fields
    changed = any(getattr(settings, name) != fields[name].default for name in _OF_TRAINING)
    return bool(changed or settings.training_settings or settings.dropout)


def chosen_model(settings: Settings, found: Sequence[Description]) -> str:
    """The method is chosen by now. Only a task that needs it gets a model that is downloaded."""
    if settings.model != "auto":
        return settings.model
    first = found[0]
    side = max(description.side for description in found)
    if first.shape:
        return "mlp"
    if not settings.weights:
        if settings.task in ("detect", "segment", "retrieve"):
            return BACKBONE
        if settings.is_labelled and load_method(settings.method).random_features:
            return RANDOM_FEATURES
    return "mlp" if first.features or 0 < side < 16 else "lenet" if side else "resnet18"
