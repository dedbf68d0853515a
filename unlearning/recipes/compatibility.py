"""Refusing settings that the data, the model, the task or the method cannot keep to."""

from collections.abc import Sequence

from unlearning.data.source import Description
from unlearning.errors import InputError, listing
from unlearning.models.text.encoders import SMALL_ENCODER
from unlearning.models.text.language import SMALL_LANGUAGE_MODEL
from unlearning.registry import DEFAULT_METHOD, METHODS, NEEDS_EACH, load_method
from unlearning.settings import AUTO, LABELLED_TASKS, RANDOM_FEATURES, USUAL_DELTA, Settings


def require_suited(settings: Settings, found: Sequence[Description]) -> None:
    """It is asked once the model is chosen, before anything is fetched."""
    if settings.task not in load_method(settings.method).tasks:
        able = [name for name in METHODS if settings.task in load_method(name).tasks]
        raise InputError(
            f"Method {settings.method} cannot do task={settings.task}. These can: {listing(able)}."
        )
    _require_alike(found)
    text = found[0].text
    numbers = bool(settings.features or settings.input_shape)
    _require_model_for_inputs(settings, text)
    _require_fit_for_lora(settings, text)
    if (text and not settings.lora_rank) or settings.model == RANDOM_FEATURES:
        _require_fit_for_random_features(settings, text)
    if settings.task in ("generate", "regress") and settings.classes:
        raise InputError(f"task={settings.task} has no classes. Leave that setting out.")
    canary_task = "generate" if settings.canary == "secret" else "classify"
    if settings.canary != "none" and settings.task != canary_task:
        instead = "Use canary=secret." if settings.task == "generate" else "Leave it out."
        raise InputError(f"canary={settings.canary} works only with task={canary_task}. {instead}")
    if settings.canary == "backdoor" and (numbers or text):
        raise InputError("A backdoor is stamped on images. For this data, use canary=label-flip.")


def require_label_scale(settings: Settings) -> None:
    """A numeric label's scale comes from the summary or from the setting, and never from both."""
    is_needed = settings.task == "regress" and not settings.summarised
    if is_needed and not settings.label_range:
        raise InputError(
            "The sites hide their rows from the server, so it cannot learn the scale of the label. "
            "Give its plausible range, as in label-range=0,100."
        )
    if settings.label_range and not is_needed:
        raise InputError(
            "label-range is for task=regress where the sites hide their rows from the server. "
            "Leave it out."
        )


def require_private_as_stated(settings: Settings) -> None:
    """It is asked at every start, of the settings with the stored ones."""
    # Whichever method `auto` will choose can honour what the default one can.
    method = load_method(DEFAULT_METHOD if settings.method == "auto" else settings.method)
    if settings.epsilon is None and settings.delta != USUAL_DELTA:
        raise InputError("delta is for noise. Set epsilon too, or leave it out.")
    if settings.epsilon and not method.takes_noise:
        raise InputError(
            f"Method {method.name} cannot honour epsilon, since only sums of rows can take the "
            f"noise. Use method={DEFAULT_METHOD}, or leave epsilon out."
        )
    if settings.secure_aggregation and not method.only_totals:
        able = [name for name in METHODS if load_method(name).only_totals]
        raise InputError(
            f"Method {method.name} cannot honour secure-aggregation: {NEEDS_EACH}. Use one of "
            f"these: {listing(able)}."
        )
    is_hidden = settings.secure_aggregation or settings.epsilon
    if is_hidden and "max_update_ratio" in settings.model_fields_set:
        raise InputError(
            "max-update-ratio compares the sites' own updates, which secure-aggregation and "
            "epsilon hide. Leave it out."
        )


def require_honoured(settings: Settings) -> None:
    """It is asked of the complete settings."""
    method = load_method(settings.method)
    dropout = ["dropout"] if settings.dropout and not method.honours else []
    if unhonoured := method.unhonoured(settings) + dropout:
        able = [
            m.name for m in map(load_method, METHODS) if m.honours and not m.unhonoured(settings)
        ]
        raise InputError(
            f"Method {method.name} cannot honour {listing(unhonoured)}. Leave that out, or use one "
            f"of these: {listing(able)}."
        )
    if settings.augment != "none" and settings.task in ("detect", "segment"):
        raise InputError("augment would not move the boxes or masks with the image. Leave it out.")
    if settings.augment != "none" and (settings.features or settings.reads_text):
        raise InputError("augment is not for tables or texts. Leave it out.")
    if settings.augment == "flip-crop" and len(settings.input_shape) not in (0, 3):
        raise InputError("augment=flip-crop is for images. For this data, name your own factory.")
    if settings.class_weights != "none" and settings.task != "classify":
        raise InputError("class-weights is for task=classify. Leave it out, or give your own loss.")
    if settings.class_weights not in ("none", "balanced"):
        settings.stated_class_weights()


def _require_alike(found: Sequence[Description]) -> None:
    features = [{*description.features} for description in found]
    if uneven := sorted(set.union(*features) - set.intersection(*features)):
        raise InputError(
            f"Only some of the clients have the features {listing(uneven)}. Give all the same "
            "columns, or name the common ones in feature-columns."
        )
    if len({description.text for description in found}) > 1:
        raise InputError("Only some of the clients have texts. Give each a text-column.")
    if len({description.chats for description in found}) > 1:
        raise InputError("Only some of the clients have conversations. Give all the same form.")
    if len(shapes := {description.shape for description in found}) > 1:
        named = listing(str(shape or "no floats") for shape in sorted(shapes))
        raise InputError(f"The clients' inputs differ in shape: {named}. Give all the same one.")


def _require_model_for_inputs(settings: Settings, text: bool) -> None:
    model = settings.model
    if text and not model.startswith("hf:"):
        small = SMALL_LANGUAGE_MODEL if settings.task == "generate" else SMALL_ENCODER
        kind = "language model" if settings.task == "generate" else "encoder"
        raise InputError(f"Texts need a pretrained {kind}. Set model=hf:{small}")
    if settings.features and model not in ("mlp", RANDOM_FEATURES, settings.factory):
        raise InputError(f"{model} takes images, and the data is a table. Use model=mlp.")
    if settings.input_shape and model not in ("mlp", settings.factory):
        raise InputError(
            f"{model} takes images, and the Dataset gives floats. Let it give images as uint8, or "
            "use model=mlp or a model of your own."
        )
    if settings.input_shape and settings.image_size != AUTO:
        raise InputError("A Dataset's floats are not resized. Leave out image-size.")


def _require_fit_for_lora(settings: Settings, text: bool) -> None:
    tokens = text and settings.lora_rank
    if settings.lora_rank and not settings.from_hub:
        raise InputError("LoRA adapts a pretrained model. Set model=hf:NAME or model=timm:NAME.")
    if not settings.lora_rank and (settings.lora_alpha or settings.lora_targets != "all"):
        raise InputError("lora-alpha and lora-targets are for LoRA. Set lora-rank too.")
    if settings.max_tokens and not tokens:
        raise InputError("max-tokens is for texts that a model learns by LoRA. Leave it out.")
    if tokens and settings.freeze not in ("auto", "none"):
        raise InputError("A model of tokens has no stages to freeze. Use lora-targets.")
    if tokens and (settings.weights or settings.image_size != AUTO):
        raise InputError("weights and image-size are not for a model of tokens. Leave them out.")


def _require_fit_for_random_features(settings: Settings, text: bool) -> None:
    what = "text-column" if text else f"model={RANDOM_FEATURES}"
    if not load_method(settings.method).random_features:
        methods = map(load_method, METHODS)
        able = [m.name for m in methods if m.random_features or (text and "lora-rank" in m.honours)]
        raise InputError(
            f"Method {settings.method} cannot take {what}. These can: {listing(able)}."
        )
    if not settings.is_labelled or settings.weights:
        tasks = listing(LABELLED_TASKS)
        raise InputError(
            f"{what} is for these tasks, without weights: {tasks}. Change one of them."
        )
