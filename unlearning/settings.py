"""Every setting, its default and its checks."""

import csv
import difflib
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, ValidationError, field_validator

from unlearning.errors import InputError, listing
from unlearning.factories import is_factory
from unlearning.protocol.documents import PERPLEXITY
from unlearning.spelling import class_key, composed

Value = bool | int | float | str
Device = Literal["auto", "cpu", "cuda", "mps"]
AUDITS = ("membership", "distance", "relearning", "probe", "differencing")
SCORES = {  # by task: what `fa`, `ra` and `ta` hold
    "classify": "accuracy",
    "detect": "mAP@0.5",
    "segment": "mean IoU",
    "retrieve": "recall@1",
    "generate": PERPLEXITY,
}
USUAL_TOKENS = 256
USUAL_DELTA = 1e-5
_USUAL_BATCH_HOURS = 24  # with noise, of which each batch adds more
MAX_CLIENTS = 10_000
NEWEST_READING = 2
_LISTED_SETTINGS = 12
_NUMBER = r"(\d+\.?\d*|\.\d+)(e-?\d+)?"
RANDOM_FEATURES, WRITERS = "random-features", "writers"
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
AUTO: Any = 0  # the default of a number that is chosen to suit the data, model and method


class Section(BaseModel):
    """Frozen settings whose keys are written with hyphens."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        alias_generator=lambda name: name.replace("_", "-"),
    )

    @classmethod
    def names(cls) -> list[str]:
        return [str(field.alias) for field in cls.model_fields.values() if field.description]

    @classmethod
    def checked(cls, given: Mapping[str, Any], prefix: str = "") -> Self:
        for key in given:
            if key not in cls.names():
                raise unknown_setting(prefix + key, [prefix + name for name in cls.names()])
        defaults = {field.alias: field.default for field in cls.model_fields.values()}
        stated = {k: v for k, v in given.items() if v != "auto" or defaults[k] not in (AUTO, None)}
        try:
            return cls.model_validate(stated)
        except ValidationError as error:
            reasons: dict[str, list[str]] = {}  # a value of several types has one for each
            for problem in error.errors():
                reason = problem["msg"].removeprefix("Value error, ").replace("Input", "it")
                stating = f"{prefix}{problem['loc'][0]}={problem['input']}"
                reasons.setdefault(stating, []).append(reason)
            sentences = (
                f"{key} is not valid: {', or '.join(why)}." for key, why in reasons.items()
            )
            raise InputError(" ".join(sentences)) from None

    def flat(self) -> dict[str, Any]:
        return {k: v for k, v in self.model_dump(by_alias=True).items() if k in self.names()}


class Options(Section):
    """A method's own settings, written `METHOD.KEY`."""

    shape_training: ClassVar[tuple[str, ...]] = ()  # these are fixed once a federation has begun

    def suited_to(self, recipe: "Recipe") -> Self:
        """With a value for each that is `auto`, for a new federation."""
        return self


OptionsT = TypeVar("OptionsT", bound=Options)


class DataSettings(Section):
    """How files are read. The federation's hold wherever a site has none of its own."""

    label_column: str = Field("", description="The column of the classes; `label` if empty.")
    id_column: str = Field("", description="The column of the samples' ids; `id` if empty.")
    subject_column: str = Field(
        "", description="The columns that name people, in CSV; `subject` if empty."
    )
    path_column: str = Field(
        "", description="The column of the images; `path`, `image` or the like if empty."
    )
    split_column: str = Field(
        "", description="The column that says train, test or val; `split` if empty."
    )
    text_column: str = Field("", description="The column of the texts to classify or to learn.")
    prompt_column: str = Field("", description="The column of the prompts; `prompt` if empty.")
    completion_column: str = Field(
        "", description="The column of their completions; `completion` if empty."
    )
    ignore_columns: str = Field("", description="Columns to leave unused, in CSV.")
    feature_columns: str = Field(
        "", description="A table's features, in CSV; all columns without a role if empty."
    )
    sheet: str = Field("", description="The sheet of a workbook that has several.")
    encoding: str = Field("", description="Of the data's text files; UTF-8 if empty.")
    decimal: Literal["auto", "point", "comma"] = Field(
        "auto", description="A table's decimal mark, which decides what 1,234 means."
    )
    date_order: Literal["auto", "day-first", "month-first"] = Field(
        "auto", description="What 01/02/2024 means in a table."
    )
    bit_depth: int = Field(AUTO, description="The bits that deep images use, from 8 to 32.")
    masks: Literal["numbers", "binary"] = Field(
        "numbers", description="Whether masks hold class numbers, or are black and white."
    )
    dicom_issuers: Literal["auto", "join", "apart"] = Field(
        "auto", description="Whether one PatientID from two issuers is one person."
    )

    @field_validator("bit_depth")
    @classmethod
    def _bits(cls, value: int) -> int:
        if value != AUTO and not 8 <= value <= 32:
            raise ValueError("give from 8 to 32 bits, or auto")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            b"a".decode(value or "utf-8", "ignore")
        except (LookupError, UnicodeError):
            raise ValueError("name a text encoding, such as cp1252, latin-1 or utf-16") from None
        return value

    @classmethod
    def checked(cls, given: Mapping[str, Any], prefix: str = "") -> Self:
        """An empty value of these settings, or a bit-depth of `auto`, states the default."""
        fields = {field.alias: (name, field) for name, field in DataSettings.model_fields.items()}
        reset = [k for k, v in given.items() if k in fields and v in ("", fields[k][1].default)]
        reset += ["bit-depth"] * (given.get("bit-depth") == "auto")
        settings = super().checked({k: v for k, v in given.items() if k not in reset}, prefix)
        return settings.model_copy(update={fields[k][0]: fields[k][1].default for k in reset})

    def stated(self) -> dict[str, Any]:
        """Those of them that differ from their defaults."""
        own = set(DataSettings.model_fields)
        return self.model_dump(by_alias=True, include=own, exclude_defaults=True)


class Recipe(DataSettings):
    """The settings that decide the trained model. A state directory fixes them."""

    data: str = Field(WRITERS, description="A named set, a path, or a factory of a Dataset.")
    limit: int = Field(0, ge=0, description="Use only this many training rows; 0 for all.")
    classes: str = Field("", description="Class names, in CSV; collected from the data if empty.")
    partition: str = Field(
        "dirichlet:1.0", description="`dirichlet:ALPHA`, `iid` or `column:NAME`. Simulation only."
    )
    task: Literal["classify", "detect", "segment", "retrieve", "generate"] = Field(
        "classify", description="What the model learns."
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
        None, ge=0.01, le=100, description="Differential privacy for each person, with `analytic`."
    )
    delta: float = Field(USUAL_DELTA, ge=1e-15, le=1e-3, description="The δ that goes with it.")
    secure_aggregation: bool = Field(
        False, description="Whether the server sees only the total of the sites' updates."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="Keys every random choice.")
    threads: int = Field(1, ge=1, le=256, description="CPU threads of each client.")

    # Not settings: learnt from the data, and gathered from the `METHOD.KEY` settings.
    reading: int = 1  # the version of the rules by which data is read; 1 is release 0.1.0's
    channels: int = 0
    features: tuple[str, ...] = ()
    # The places that dropped columns had; a row's hash keeps a gap there.
    dropped_features: tuple[int, ...] = ()
    taken: tuple[str, ...] = ()  # the fields and `METHOD.KEY`s that were chosen to suit the data
    side: int = 0  # of the largest images, where the format fixes one
    input_shape: tuple[int, ...] = ()  # of a Dataset's floats, which the model gets as they are
    text_width: int = 0
    feature_width: int = 0  # of random features
    calibrated: bool = False  # whether a ridge head's scale comes from its sums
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
        stated, keys = _weights_by_class(self.class_weights), [*map(class_key, self.class_names)]
        if unknown := [name for name in stated if name not in keys]:
            raise InputError(
                f"class-weights names {listing(unknown)}, and the classes are: "
                f"{listing(self.class_names)}. Correct it."
            )
        return [stated.get(key, 1.0) for key in keys]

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
    def takes_text(self) -> bool:
        """Then `model` names the encoder, and the network is made of random features."""
        return self.task == "classify" and self.text_width > 0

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
    def expands_cells(self) -> bool:
        """Whether the network has the table's feature map. A user's own takes a number a column."""
        return self.reading > 1 and not (self.factory or self.weights)

    def options_for(self, method: str, kind: type[OptionsT]) -> OptionsT:
        return kind.checked(self.options.get(method, {}), f"{method}.")


class Settings(Recipe):
    """The recipe, and the settings that may change from one start to the next."""

    state: str = Field("", description="The state directory. An existing one is resumed.")
    forget: str = Field("auto", description="A target to forget after training, or `none`.")
    compare: bool | None = Field(
        None, description="Also retrain without the target; true unless serving."
    )
    shared_ids: bool | None = Field(
        None, description="Whether an id means the same on every client; true in simulation."
    )
    min_count: int = Field(10, ge=1, description="A metric over fewer samples is null.")
    max_drop: float = Field(
        5, ge=0, description="Points of the retained score that an approximate result may lose."
    )
    fallback: Literal["auto", "none", "retrain", "always"] = Field(
        "auto", description="When an exact retraining follows an approximate result."
    )
    audits: str = Field("all", description="The optional tests: `all`, `none`, or some by commas.")
    false_alarm: float = Field(
        0.05, ge=1e-6, le=0.5, description="Chance that all tests together flag a retrained model."
    )
    device: Device = Field(
        "auto", description="Where clients compute: `auto`, `cpu`, `cuda` or `mps`."
    )
    gpu_share: float = Field(
        AUTO, ge=0.01, le=1, description="Share of a GPU that each simulated worker takes."
    )
    serve: bool | Literal["briefly"] = Field(
        False, description="Stay up after training and take requests."
    )
    listen: str = Field("127.0.0.1:50551", description="The request service; port 0 picks one.")
    metrics_listen: str = Field("127.0.0.1:0", description="Prometheus metrics, or `none`.")
    web_listen: str = Field("auto", description="The console and the HTTP API, or `none`.")
    web_certificate: str = Field("none", description="A PEM file with their TLS certificate.")
    web_key: str = Field("none", description="A PEM file with its key, if that is apart.")
    webhook_url: str = Field("none", description="Where to send notifications, by spaces.")
    organisation: str = Field("", max_length=200, description="The sender's name on letters.")
    undo_hours: float = Field(
        24, le=1e6, description="Time until a request is purged; 0 at once, -1 only on `purge`."
    )
    batch_hours: float | None = Field(
        None, ge=0, le=1e6, description="Time that requests wait to be served together."
    )
    deadline_days: float | None = Field(
        None, gt=0, le=1e5, description="Time in which a request should be purged."
    )
    wait_hours: float = Field(
        72, ge=0, le=1e6, description="Time that a server's first training waits for clients."
    )
    reply_seconds: float = Field(
        3600, gt=0, le=43_200, description="Time that clients have for one exchange."
    )
    deleted_rows: Literal["wait", "forget"] = Field(
        "wait", description="Whether rows that a site has deleted leave the model by themselves."
    )
    max_deleted_share: float = Field(
        0.25, gt=0, le=1, description="Share of a site's rows beyond which a loss needs a person."
    )
    max_update_ratio: float = Field(
        100, ge=1, description="How many times larger than the others' a client's update may be."
    )
    min_clients: int = Field(1, ge=1, description="Clients that must connect before the start.")
    quorum: float = Field(
        0.5, gt=0, le=1, description="Share of the clients that must answer a new round."
    )
    requests_per_minute: int = Field(6000, ge=1, description="Calls allowed for each token.")
    superlink_database: str = Field("", description="The SuperLink's file, to scrub on purge.")

    @field_validator("listen", "metrics_listen", "web_listen")
    @classmethod
    def _address(cls, value: str, info: Any) -> str:
        found = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", value)
        words = {"listen": (), "metrics_listen": ("none",), "web_listen": ("none", "auto")}
        if (found and int(found[2]) < 2**16) or value in words[info.field_name]:
            return value
        raise ValueError("write HOST:PORT, such as 127.0.0.1:50551")

    @field_validator("webhook_url")
    @classmethod
    def _receivers(cls, value: str) -> str:
        for url in map(HttpUrl, [] if value == "none" else value.split()):
            if url.scheme != "https" and url.host not in ("127.0.0.1", "localhost", "[::1]"):
                raise ValueError("use https://, since http:// is only for this machine")
            if url.username or url.password:
                raise ValueError("Flower logs the settings, so leave out the password")
        return value

    @property
    def webhook_urls(self) -> list[str]:
        return [] if self.webhook_url == "none" else list(dict.fromkeys(self.webhook_url.split()))

    @field_validator("audits")
    @classmethod
    def _known_audits(cls, value: str) -> str:
        names = [name.strip().lower() for name in value.split(",")]
        if names in (["all"], ["none"]) or set(names) <= set(AUDITS):
            return ",".join(names)
        raise ValueError(f"write all, none, or some of {listing(AUDITS)}")

    @property
    def chosen_audits(self) -> set[str]:
        return set(AUDITS) if self.audits == "all" else set(self.audits.split(",")) - {"none"}

    @field_validator("undo_hours")
    @classmethod
    def _hours_or_never(cls, value: float) -> float:
        if value < 0 and value != -1:
            raise ValueError("give a number of hours, or -1 to purge only on request")
        return value

    @property
    def compares(self) -> bool:
        return not self.serve if self.compare is None else self.compare

    @property
    def falls_back(self) -> bool:
        """Whether a retraining follows when an inexact result is final, or does too much harm."""
        return self.serve is True if self.fallback == "auto" else self.fallback != "none"

    @property
    def batch_seconds(self) -> float:
        usual = _USUAL_BATCH_HOURS if self.epsilon else 0
        return 3600 * (usual if self.batch_hours is None else self.batch_hours)

    def recipe(self) -> Recipe:
        return Recipe.model_construct(**{name: getattr(self, name) for name in Recipe.model_fields})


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


def unknown_setting(key: str, valid: list[str]) -> InputError:
    close = difflib.get_close_matches(key.lower().replace("_", "-"), valid, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    known = f"The settings are: {listing(valid) or 'none'}."
    known = "docs/settings.md lists the settings." if len(valid) > _LISTED_SETTINGS else known
    return InputError(f"Unknown setting {key[:80]!r}.{hint} {known}")
