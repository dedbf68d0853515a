import pytest
import timm
import torch
from torch import nn

from unlearning.data.source import Description
from unlearning.errors import InputError
from unlearning.methods.fedwiper import FedWiperForm
from unlearning.models.architectures import build_network
from unlearning.models.network import Network
from unlearning.recipes.configuration import complete, parse_settings
from unlearning.tensors import digest, with_prefix


def recipe(**given):
    return complete(parse_settings(given), [Description(("a", "b", "c"), 0)]).recipe()


def network(module, side=32):
    return Network(module, side, [0.5] * 3, [0.5] * 3, pretrained=True)


@pytest.mark.parametrize(
    ("model", "stages"),
    [
        ("mlp", "fc1 fc2"),
        ("lenet", "conv1 conv2 fc1 fc2"),
        ("resnet18", "conv1 layer1 layer2 layer3 layer4"),
    ],
)
def test_base_depends_on_the_seed_alone(model, stages):
    first = build_network(recipe(model=model))
    torch.rand(3)
    assert first.digest == build_network(recipe(model=model)).digest
    assert first.digest != build_network(recipe(model=model, seed=1)).digest
    assert [stage.name for stage in first.stages] == stages.split()


@pytest.mark.parametrize(
    "name", ["test_vit", "test_resnet", "test_convnext", "test_efficientnet", "swin"]
)
def test_adapters_go_into_convolutional_and_transformer_models(name):
    torch.manual_seed(0)
    if name == "swin":
        module = timm.models.SwinTransformer(
            32, 2, 3, 3, embed_dim=8, depths=(1, 1, 1), num_heads=(1, 1, 1), window_size=4
        )
    else:
        module = timm.create_model(
            name, num_classes=3, **({"img_size": 32} if "vit" in name else {})
        )
    form = FedWiperForm(recipe(method="fedwiper"), network(module))
    pixels = torch.randint(256, (5, 3, 32, 32), dtype=torch.uint8)
    assert len(form.stages) == 2
    assert form.cut == form.stages[0].name
    fresh = form.new_sub_model("x") | with_prefix(form.head, "head/")
    scores = form.sub_model_scores(fresh, form.encoder({}).encode(pixels))
    assert torch.allclose(scores, form.network.run({}, pixels), atol=1e-5)


def test_stage_that_is_bypassed_is_no_cut():
    class Bypassing(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.head = nn.Linear(48, 4), nn.Linear(4, 4), nn.Linear(4, 2)

        def forward(self, images):
            early = self.first(images.flatten(1))
            return self.head(early + self.second(early))

    base = network(Bypassing(), side=4)
    assert (base.can_cut("first"), base.can_cut("second")) == (True, False)
    with pytest.raises(InputError, match=r"reach around second.*Choose from: first"):
        base.parameters_after("second")


def test_freeze_trains_only_what_follows(federate):
    assert {name.split(".")[0] for name in federate(freeze="fc1").model.tensors()} == {
        "fc2",
        "head",
    }


def test_unknown_timm_model_is_named_without_a_download():
    with pytest.raises(InputError, match="timm has no model 'resnet19'"):
        build_network(recipe(model="timm:resnet19"))


def test_digest_covers_names_types_shapes_and_bytes_but_not_order():
    a, b = torch.zeros(2, 2), torch.ones(2)
    variants = [
        {"a": a, "b": b},
        {"c": a, "b": b},
        {"a": a.int(), "b": b},
        {"a": a.view(4), "b": b},
        {"a": -a, "b": b},
    ]
    assert len({digest(tensors) for tensors in variants} | {digest(variants[0], "base")}) == 6
    assert digest({"b": b, "a": a}) == digest(variants[0])
