"""Letting a language model write: always its likeliest token, by the vote of its sub-models."""

import warnings
from typing import Any

import torch
from torch.func import functional_call

from unlearning.models.forms import Form
from unlearning.tensors import Tensors, under_prefix

_CACHES = ("cache", "past_key_values")  # its name depends on the version of transformers


def completion(form: Form, published: Tensors, text: str, is_prompt: bool) -> tuple[str, bool]:
    """What follows the text, and whether it was cut off at `max-tokens`."""
    tokenizer = form.task.tokenizer
    most = form.recipe.max_tokens or 0
    written = list[int]()
    start, *context = tokenizer.prompt(text) if is_prompt else tokenizer.opening(text)
    if len(context) >= most - 1:
        context = context[-(most // 2) :]
        warnings.warn(
            f"Only the last {len(context)} tokens of a long prompt are read.", stacklevel=3
        )
    voters = [under_prefix(weights, "model.") for weights in form.voters(published).values()]
    model = form.network.module.get_submodule("model")
    unread = [start, *context]
    caches: list[dict[str, Any]] = [{}] * len(voters)
    while 1 + len(context) + len(written) < most:
        given = {"input_ids": torch.tensor([unread], device=form.network.device), "use_cache": True}
        with torch.no_grad():
            outputs = [
                functional_call(model, voter, (), given | cache)
                for voter, cache in zip(voters, caches, strict=True)
            ]
        token = int(form.task.vote([one.logits[0, -1].log_softmax(0) for one in outputs]).argmax())
        if token == tokenizer.end:
            return tokenizer.text(written), False
        written.append(token)
        caches = [{key: kept for key, kept in one.items() if key in _CACHES} for one in outputs]
        unread = [token] if caches[0] else [*unread, token]
    return tokenizer.text(written), True
