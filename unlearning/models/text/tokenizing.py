"""Texts as a network's inputs: by row, `max-tokens` tokens and then the role of each."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearning.errors import InputError
from unlearning.models.text.encoders import TextModel
from unlearning.settings import Recipe

PADDING, CONTEXT, SCORED = range(3)
Tokens = NDArray[np.int32]


class Tokenizer:
    """Text that spells a special token, such as <|endoftext|>, stays text."""

    def __init__(self, text_model: TextModel, recipe: Recipe) -> None:
        assert recipe.max_tokens is not None
        self._own = text_model.tokenizer
        self._width = recipe.max_tokens
        self._generates = recipe.task == "generate"
        self.end: int = self._own.eos_token_id
        if self._generates and self.end is None:
            raise InputError(f"{recipe.model} has no token that ends a text. Choose another model.")

    def rows(self, texts: Iterable[Any]) -> Tokens:
        """Each is a text to classify, or a prompt with its completion."""
        return np.stack([self._pair(*one) if self._generates else self._text(one) for one in texts])

    def prompt(self, text: str) -> list[int]:
        """What precedes a completion."""
        return self.opening(text and f"{text}\n")

    def opening(self, text: str) -> list[int]:
        start = self.end if self._own.bos_token_id is None else self._own.bos_token_id
        return [start, *self._tokens(text)]

    def text(self, tokens: Sequence[int]) -> str:
        return str(self._own.decode(tokens, skip_special_tokens=True))

    def _tokens(self, text: str, **options: Any) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": True} | options
        return list(self._own(text, verbose=False, **options)["input_ids"])

    def _text(self, text: str) -> Tokens:
        whole = {"add_special_tokens": True, "truncation": True, "max_length": self._width}
        # A text of characters that the tokenizer drops still needs a position.
        return self._padded(self._tokens(text, **whole) or [0], [])

    def _pair(self, prompt: str, completion: str) -> Tokens:
        """If both are too long, each keeps half: the prompt its end, the completion its start."""
        (start, *context) = self.prompt(prompt)
        scored = [*self._tokens(completion), self.end]
        room = self._width - 1
        context = context[-max(room - len(scored), room // 2) :]
        return self._padded([start, *context], scored[: room - len(context)])

    def _padded(self, context: list[int], scored: list[int]) -> Tokens:
        row = np.zeros((2, self._width), np.int32)
        roles = [CONTEXT] * len(context) + [SCORED] * len(scored)
        row[:, : len(roles)] = context + scored, roles
        return row
