"""Networks of transformers that take tokens: a causal language model, and a text classifier."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from unlearning.errors import InputError
from unlearning.models.hubs import PLAIN, Built, loading, transformers
from unlearning.models.seeding import building, undrawn
from unlearning.models.text.tokenizing import CONTEXT, PADDING, SCORED
from unlearning.settings import Recipe

SMALL_LANGUAGE_MODEL = "distilbert/distilgpt2"
_ROWS_AT_ONCE = 16  # a token's logits take 200 kB with GPT-2's vocabulary
_PROBE_TOKENS = 4


class TokenModule(nn.Module):
    """It takes what `tokens.py` makes: by row, the tokens and then their roles."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.description = model.config.to_dict()  # from which it can be built without the hub
        self.model = model
        self.register_state_dict_post_hook(_without_tied)  # type: ignore[no-untyped-call]

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([self.outputs(*_trimmed(some)) for some in inputs.split(_ROWS_AT_ONCE)])

    def outputs(self, tokens: Tensor, roles: Tensor, width: int) -> Tensor:
        raise NotImplementedError


class LanguageModel(TokenModule):
    """By row and position: the log-probability of a scored token, and otherwise 0."""

    def outputs(self, tokens: Tensor, roles: Tensor, width: int) -> Tensor:
        predicts = pad(roles[:, 1:] == SCORED, (0, 1))
        # Logits cost as much as the rest of a small model, so only those that count are computed.
        last = self.model.get_output_embeddings()
        with last.register_forward_pre_hook(lambda _, given: given[0][predicts][None]):
            # Padding follows the text, so causal attention needs no mask.
            logits = self.model(input_ids=tokens, use_cache=False).logits[0]
        losses = cross_entropy(logits.float(), tokens.roll(-1, 1)[predicts], reduction="none")
        scored = pad(roles, (0, width - roles.shape[1])) == SCORED
        return losses.new_zeros(scored.shape).masked_scatter(scored, -losses)


class TextClassifier(TokenModule):
    """A new linear head on the mean of the last hidden states."""

    def __init__(self, model: Any, classes: int) -> None:
        super().__init__(model)
        if getattr(model, "pooler", None) is not None:
            model.pooler = None  # most checkpoints have no weights for it
        self.head = nn.Linear(model.config.hidden_size, classes)

    def forward(self, inputs: Tensor) -> Any:
        return self.head(super().forward(inputs))  # once, since its input is read as the features

    def outputs(self, tokens: Tensor, roles: Tensor, width: int) -> Any:
        present = roles != PADDING
        states = self.model(input_ids=tokens, attention_mask=present.long()).last_hidden_state
        return (states * present[..., None]).sum(1) / present.sum(1, keepdim=True)


def _trimmed(inputs: Tensor) -> tuple[Tensor, Tensor, int]:
    longest = int((inputs[:, 1] != PADDING).sum(1).max())
    return inputs[:, 0, :longest].long(), inputs[:, 1, :longest], inputs.shape[2]


def _without_tied(module: nn.Module, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    """The output layer is often the embedding, which is the largest tensor by far."""
    every = dict(module.named_parameters(remove_duplicate=False))
    for name in every.keys() - dict(module.named_parameters()).keys():
        del state[prefix + name]


def probe() -> Tensor:
    tokens = torch.arange(3 * _PROBE_TOKENS).view(3, -1) % 5
    roles = torch.tensor([CONTEXT, *[SCORED] * (_PROBE_TOKENS - 1)]).expand(3, -1)
    return torch.stack([tokens, roles], 1).int()


def longest_input(recipe: Recipe) -> int | None:
    """In tokens, if the model has a limit. Only its configuration is fetched."""
    library = transformers()
    name = recipe.model.removeprefix("hf:")
    with loading(recipe.model):
        config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if recipe.task == "generate":
        # BERT is among the causal models too, but would see the token that it is to predict.
        masked = type(config) in library.MODEL_FOR_MASKED_LM_MAPPING
        causal = type(config) in library.MODEL_FOR_CAUSAL_LM_MAPPING
        if masked or config.is_encoder_decoder or not causal:
            raise InputError(
                f"{name} is no causal language model. Name one, such as hf:{SMALL_LANGUAGE_MODEL}."
            )
    elif config.is_encoder_decoder or not hasattr(config, "vocab_size"):
        raise InputError(f"{name} is no text encoder. Name one, such as a BERT.")
    positions = getattr(config, "max_position_embeddings", None)
    return positions and positions - 2 * (recipe.task != "generate")  # RoBERTa skips two


def from_tokens(recipe: Recipe, classes: int, description: dict[str, Any] | None) -> Built:
    """With a `description` nothing is downloaded, and the caller loads the weights."""
    library = transformers()
    generates = recipe.task == "generate"
    kind = library.AutoModelForCausalLM if generates else library.AutoModel
    with loading(recipe.model), undrawn() if description else nullcontext():
        if description:
            model = kind.from_config(library.AutoConfig.for_model(**description), **PLAIN)
        else:
            name = recipe.model.removeprefix("hf:")
            model = kind.from_pretrained(name, use_safetensors=True, **PLAIN)
    with building(recipe.seed, "head"):
        module = LanguageModel(model) if generates else TextClassifier(model, classes)
    return Built(module.float(), (0,), (1,))
