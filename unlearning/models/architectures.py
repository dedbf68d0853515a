"""Building the base network that the `model` setting names."""

from collections import OrderedDict

from torch import nn

from unlearning.errors import InputError
from unlearning.models.network import Network
from unlearning.settings import Recipe
from unlearning.tensors import seeded


def build_network(recipe: Recipe) -> Network:
    """Every party builds the same base from the recipe, so it never travels."""
    with seeded(recipe.seed, "base"):
        if recipe.pretrained:
            return _pretrained(recipe)
        module = {"mlp": _mlp, "lenet": _lenet, "resnet18": _resnet18}[recipe.model](recipe)
    half = (0.5,) * recipe.channels
    return Network(module, recipe.image_size, mean=half, spread=half, pretrained=False)


def _dense(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU())


def _mlp(recipe: Recipe) -> nn.Module:
    return nn.Sequential(
        OrderedDict(
            flatten=nn.Flatten(),
            fc1=_dense(recipe.channels * recipe.image_size**2, 128),
            fc2=_dense(128, 128),
            head=nn.Linear(128, len(recipe.class_names)),
        )
    )


def _lenet(recipe: Recipe) -> nn.Module:
    side = ((recipe.image_size - 4) // 2 - 4) // 2
    if side < 1:
        raise InputError("lenet needs images of 16 pixels or more. Raise image-size, or use mlp.")
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Sequential(nn.Conv2d(recipe.channels, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
            conv2=nn.Sequential(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
            flatten=nn.Flatten(),
            fc1=_dense(16 * side**2, 120),
            fc2=_dense(120, 84),
            head=nn.Linear(84, len(recipe.class_names)),
        )
    )


def _resnet18(recipe: Recipe) -> nn.Module:
    from torchvision.models import resnet18  # slow to import

    module = resnet18(num_classes=len(recipe.class_names))
    if recipe.channels != 3:
        module.conv1 = nn.Conv2d(recipe.channels, 64, 7, stride=2, padding=3, bias=False)
    return module  # type: ignore[no-any-return]


def _pretrained(recipe: Recipe) -> Network:
    import timm  # slow to import

    name = recipe.model.removeprefix("timm:")
    if not timm.is_model(name):
        raise InputError(
            f"timm has no model {name!r}. timm.list_pretrained() lists the names, such as "
            "timm:resnet18.a1_in1k."
        )
    try:
        config = timm.models.get_pretrained_cfg(name)
        sized = {"img_size": recipe.image_size} if config and config.fixed_input_size else {}
        module = timm.create_model(
            name,
            pretrained=True,
            num_classes=len(recipe.class_names),
            **sized,  # type: ignore[arg-type]
        )
    except Exception as error:  # the hub's client raises many kinds
        raise InputError(
            f"Cannot load {recipe.model}: {str(error).strip().splitlines()[0]} Check the name and "
            "the connection to the Hugging Face hub, or fill its cache beforehand."
        ) from None
    scale = timm.data.resolve_model_data_config(module)  # type: ignore[attr-defined, no-untyped-call]
    return Network(module, recipe.image_size, scale["mean"], scale["std"], pretrained=True)
