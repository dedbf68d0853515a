"""The settings that decide a model."""

import csv
import re
from typing import Any, ClassVar, Literal, Self, TypeVar

from pydantic import Field, field_validator

from unlearning.data.v1.rules import Rules, rules_of
from unlearning.errors import InputError, listing
from unlearning.factories import is_factory
from unlearning.protocol.documents import PERPLEXITY
from unlearning.settings.data import DataSettings
from unlearning.settings.section import AUTO, Section, Value
from unlearning.spelling import class_key, composed

SCORES = {  # by task: what `fa`, `ra` and `ta` hold
    "classify": "accuracy",
    "regress": "R²",
    "multilabel": "mean F1",
    "detect": "mAP@0.5",
    "segment": "mean IoU",
    "retrieve": "recall@1",
    "generate": PERPLEXITY,
}
OUTCOME_TASKS = ("regress", "multilabel")  # their label is no single class
LABELLED_TASKS = ("classify", *OUTCOME_TASKS)  # they read the same files
USUAL_TOKENS = 256
USUAL_DELTA = 1e-5
USUAL_EPSILON = 8
NEWEST_READING = 3
_NUMBER = r"(\d+\.?\d*|\.\d+)(e-?\d+)?"
RANDOM_FEATURES = "random-features"
WRITERS = "writers"
OWN_MODELS = ("mlp", "lenet", "resnet18", RANDOM_FEATURES)
_BUILT_IN = {  # for each setting that may also name a factory
    "augment": ("none", "flip-crop"),
    "loss": ("auto",),
    "optimizer": ("auto", "sgd", "adamw"),
    "schedule": ("constant", "cosine"),
}
# They shape the steps of training.
TRAINING = (*_BUILT_IN, "class-weights", "weight-decay", "lora-rank")
WITHOUT_LORA = TRAINING[:-1]
# What an exported recipe means where it lacks the key.
EARLIER_DEFAULTS = {"reading": 1, "dropout": False, "calibrated": False}


class Options(Section):
    """A method's own settings, written `METHOD.KEY`."""

    shape_training: ClassVar[tuple[str, ...]] = ()  # these are fixed once a federation has begun

    def suited_to(self, recipe: "Recipe") -> Self:
        """With a value for each that is `auto`, for a new federation."""
        return self


OptionsT = TypeVar("OptionsT", bound=Options)


class Recipe(DataSettings):
    """The settings that decide the trained model. A state directory fixes them."""

    data: str = Field(WRITERS, description="A named set, a path, or a factory of a Dataset.")
    data_set: str = Field("", description="The name under which deployed sites offer the data.")
    limit: int = Field(0, ge=0, description="Use only this many training rows; 0 for all.")
    classes: str = Field("", description="Class names, in CSV; collected from the data if empty.")
    partition: str = Field(
        "dirichlet:1.0", description="`dirichlet:ALPHA`, `iid` or `column:NAME`. Simulation only."
    )
    task: Literal[
        "classify", "regress", "multilabel", "detect", "segment", "retrieve", "generate"
    ] = Field("classify", description="What the model learns.")
    label_range: str = Field(
        "", description="`LOW,HIGH` of a numeric label, where the sites may not show its scale."
    )
    model: str = Field("auto", description="The base network.")
    weights: str = Field("", description="A safetensors file that the base starts from.")
    text_model: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2", description="The frozen text side of `retrieve`."
    )
    freeze: str = Field("auto", description="The last stage that stays frozen, or `none`.")
    lora_rank: int | None = Field(
        None, ge=1, le=256, description="Train only LoRA adapters of this rank, and the head."
    )
    lora_alpha: float | None = Field(None, gt=0, description="Their scale, times their rank.")
    lora_targets: str = Field("all", description="The ends of their layers' names, by commas.")
    max_tokens: int | None = Field(
        None, ge=16, le=32_768, description="The longest row of a model that takes tokens."
    )
    image_size: int = Field(AUTO, ge=4, le=1024, description="Side of the model's input.")
    rounds: int = Field(AUTO, ge=1, le=100_000, description="Rounds of the first training.")
    local_epochs: int = Field(AUTO, ge=1, description="Passes over a client's rows each round.")
    batch_size: int = Field(AUTO, ge=1, description="Rows in a step.")
    lr: float = Field(AUTO, gt=0, description="Learning rate of training.")
    optimizer: str = Field("auto", description="The method's own, `sgd`, `adamw`, or a factory.")
    weight_decay: float | None = Field(None, ge=0, description="The optimiser's weight decay.")
    schedule: str = Field(
        "constant", description="Of the learning rate: `constant`, `cosine`, or a factory."
    )
    augment: str = Field(
        "none", description="Of training inputs: `none`, `flip-crop`, or a factory."
    )
    loss: str = Field("auto", description="The task's own loss, or a factory.")
    class_weights: str = Field(
        "none", description="In the loss: `none`, `balanced`, or `CLASS:WEIGHT` pairs in CSV."
    )
    dropout: bool | None = Field(None, description="Whether the model trains with its dropout on.")
    fraction: float = Field(1, gt=0, le=1, description="A client's chance to be in a round.")
    precision: Literal["float32", "mixed"] = Field(
        "float32", description="`mixed` runs the steps of training in bfloat16."
    )
    method: str = Field("auto", description="How the federation trains and, by default, forgets.")
    exclude: str = Field("none", description="Targets, joined by `;`, to train without.")
    canary: Literal["none", "backdoor", "label-flip", "secret"] = Field(
        "none", description="Poison to plant in the data that `forget` names, for a test."
    )
    epsilon: float | None = Field(
        None,
        ge=0.01,
        le=100,
        description="Differential privacy for each person, by noise at the sites.",
    )
    delta: float = Field(USUAL_DELTA, ge=1e-15, le=1e-3, description="The δ that goes with it.")
    secure_aggregation: bool = Field(
        False, description="Whether the server sees only the total of the sites' updates."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Keys every random choice.")
    threads: int = Field(1, ge=1, le=256, description="CPU threads of each client.")

    # Not settings: learnt from the data, and gathered from the `METHOD.KEY` settings.
    reading: int = NEWEST_READING  # the version of the rules by which data is read
    channels: int = 0
    features: tuple[str, ...] = ()
    # The places that dropped columns had; a row's hash keeps a gap there.
    dropped_features: tuple[int, ...] = ()
    taken: tuple[str, ...] = ()  # the fields and `METHOD.KEY`s that were chosen to suit the data
    side: int = 0  # of the largest images, where the format fixes one
    input_shape: tuple[int, ...] = ()  # of a Dataset's floats, which the model gets as they are
    text_width: int = 0
    feature_width: int = 0  # of random features
    calibrated: bool = True  # whether a ridge head's scale comes from its sums
    summarised: bool = False  # whether each model has a summary of the rows that it is made of
    stores_features: bool = False  # a network's, which outlast a summary and cannot rest on one
    chats: bool = False  # whether a language model's rows are conversations
    class_names: tuple[str, ...] = ()
    added_classes: tuple[str, ...] = ()  # those of them that came later, in the order they came
    canary_target: dict[str, Any] | None = None
    options: dict[str, dict[str, Value]] = {}
    # How a site has read its own files so far. No dump has it, so it never leaves the site.
    remembered: tuple[tuple[str, str], ...] = Field((), exclude=True)

    @field_validator("partition")
    @classmethod
    def _known_partition(cls, value: str) -> str:
        scheme, _, argument = value.partition(":")
        if value == "iid" or (scheme == "column" and argument):
            return value
        number = re.fullmatch(_NUMBER, argument)
        if scheme == "dirichlet" and number and 1e-6 <= float(argument) <= 1e6:
            return f"dirichlet:{float(argument)}"
        raise ValueError("write iid, column:NAME, or dirichlet:ALPHA with ALPHA from 1e-6 to 1e6")

    @field_validator("label_range")
    @classmethod
    def _known_range(cls, value: str) -> str:
        ends = [end.strip() for end in value.split(",")]
        are_numbers = len(ends) == 2 and all(re.fullmatch(f"-?{_NUMBER}", end) for end in ends)
        if value and not (are_numbers and -1e38 < float(ends[0]) < float(ends[1]) < 1e38):
            raise ValueError("write the lowest and the highest label, as in 0,12.5")
        return ",".join(ends)

    @field_validator("model")
    @classmethod
    def _known_model(cls, value: str) -> str:
        if (
            value in ("auto", *OWN_MODELS)
            or re.fullmatch(r"(timm|hf):.+", value)
            or is_factory(value)
        ):
            return value
        raise ValueError(
            f"the models are auto, {listing(OWN_MODELS)}, timm:NAME, hf:NAME and MODULE:FACTORY"
        )

    @field_validator(*_BUILT_IN)
    @classmethod
    def _built_in_or_factory(cls, value: str, info: Any) -> str:
        if is_factory(value):
            return value
        if value.lower() in (known := _BUILT_IN[info.field_name]):
            return value.lower()
        raise ValueError(f"write {listing(known)} or MODULE:FACTORY")

    @field_validator("class_weights")
    @classmethod
    def _known_class_weights(cls, value: str) -> str:
        if value.lower() in ("none", "balanced"):
            return value.lower()
        _weights_by_class(value)
        return value

    def stated_class_weights(self) -> list[float]:
        """One for each class."""
        stated = _weights_by_class(self.class_weights)
        keys = [*map(class_key, self.class_names)]
        if unknown := [name for name in stated if name not in keys]:
            raise InputError(
                f"class-weights names {listing(unknown)}, and the classes are: "
                f"{listing(self.class_names)}. Correct it."
            )
        return [stated.get(key, 1.0) for key in keys]

    @property
    def is_labelled(self) -> bool:
        return self.task in LABELLED_TASKS

    @property
    def has_outcomes(self) -> bool:
        return self.task in OUTCOME_TASKS

    @property
    def label_bounds(self) -> tuple[float, float]:
        low, high = map(float, self.label_range.split(","))
        return low, high

    @property
    def summarised_features(self) -> tuple[str, ...]:
        has_use = self.expands_cells and not self.stores_features
        return self.features if self.summarised and has_use else ()

    @property
    def weighted_classes(self) -> list[str]:
        """The keys of those that `class-weights` names."""
        is_list = self.class_weights not in ("none", "balanced")
        return list(_weights_by_class(self.class_weights)) if is_list else []

    @property
    def training_settings(self) -> list[str]:
        """Those of `TRAINING` that differ from their defaults."""
        fields = ((field, getattr(self, name)) for name, field in Recipe.model_fields.items())
        return [str(f.alias) for f, value in fields if f.alias in TRAINING and value != f.default]

    @property
    def training_factories(self) -> list[str]:
        return [value for key in _BUILT_IN if is_factory(value := getattr(self, key))]

    @property
    def factories(self) -> list[str]:
        """All that the federation would have a site import. A site names its data itself."""
        return [*filter(None, [self.factory]), *self.training_factories]

    @property
    def from_hub(self) -> bool:
        return self.model.startswith(("timm:", "hf:"))

    @property
    def pretrained(self) -> bool:
        return self.from_hub or bool(self.weights)

    @property
    def starts_at_random(self) -> bool:
        """Whether that is known. A factory may load weights of its own."""
        return not (self.pretrained or self.factory)

    @property
    def takes_text(self) -> bool:
        """Then `model` names the encoder, and the network is made of random features."""
        return self.is_labelled and self.text_width > 0

    @property
    def takes_tokens(self) -> bool:
        """Then `model` itself reads the texts, and learns by LoRA."""
        return self.max_tokens is not None

    @property
    def reads_text(self) -> bool:
        return self.takes_text or self.takes_tokens

    @property
    def text_encoder(self) -> str | None:
        """The name of the frozen text model or of the tokenizer, if there is one."""
        if self.reads_text:
            return self.model.removeprefix("hf:")
        return self.text_model if self.task == "retrieve" else None

    @property
    def has_random_features(self) -> bool:
        return self.model == RANDOM_FEATURES or self.takes_text

    @property
    def factory(self) -> str | None:
        return self.model if ":" in self.model and not self.from_hub else None

    @property
    def rules(self) -> Rules:
        return rules_of(self.reading)

    @property
    def expands_cells(self) -> bool:
        """Whether the network has the table's feature map. A user's own takes a number a column."""
        return self.rules.reads_cells and not (self.factory or self.weights)

    def options_for(self, method: str, kind: type[OptionsT]) -> OptionsT:
        return kind.checked(self.options.get(method, {}), f"{method}.")


def _weights_by_class(setting: str) -> dict[str, float]:
    weights = {}
    for pair in next(csv.reader([setting.replace("\n", " ")], skipinitialspace=True)):
        name, _, number = (part.strip() for part in pair.rpartition(":"))
        if not (name and re.fullmatch(_NUMBER, number) and 1e-6 <= float(number) <= 1e6):
            raise ValueError("write none, balanced, or pairs such as ill:5,well:0.5")
        if (key := class_key(composed(name))) in weights:
            raise ValueError(f"{name} is in it twice")
        weights[key] = float(number)
    return weights
