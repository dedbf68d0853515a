"""Texts as a network's inputs: by row, `max-tokens` tokens and then the role of each."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jinja2 import TemplateError
from numpy.typing import NDArray

from unlearning.data.tables.chats import ASSISTANT, CHAT, Turn
from unlearning.errors import InputError
from unlearning.models.text.encoders import TextModel
from unlearning.settings import Recipe

PADDING, CONTEXT, SCORED = range(3)
_MARK = "\ue000"
Tokens = NDArray[np.int32]


class Tokenizer:
    """Text that spells a special token, such as <|endoftext|>, stays text."""

    def __init__(self, text_model: TextModel, recipe: Recipe) -> None:
        assert recipe.max_tokens is not None
        self._own = text_model.tokenizer
        self._width = recipe.max_tokens
        self._generates = recipe.task == "generate"
        self._has_template = recipe.chats and bool(self._own.chat_template)
        self.end: int = self._own.eos_token_id
        if self._generates and self.end is None:
            raise InputError(f"{recipe.model} has no token that ends a text. Choose another model.")

    def rows(self, texts: Iterable[Any]) -> Tokens:
        """Each is a text to classify, or a prompt with its completion."""
        return np.stack([self._pair(*one) if self._generates else self._text(one) for one in texts])

    def prompt(self, text: str) -> list[int]:
        """What precedes a completion."""
        if self._has_template:
            return self._templated([("user", text)], answers_next=True)[0]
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
        if prompt == CHAT:
            return self._chat(json.loads(completion))
        (start, *context) = self.prompt(prompt)
        scored = [*self._tokens(completion), self.end]
        room = self._width - 1
        context = context[-max(room - len(scored), room // 2) :]
        return self._padded([start, *context], scored[: room - len(context)])

    def _chat(self, turns: Sequence[Turn]) -> Tokens:
        """Only the assistant's turns are learnt. A long one keeps its first answer in view."""
        tokens, roles = self._templated(turns) if self._has_template else self._plain(turns)
        dropped = max(min(roles.index(SCORED) - self._width // 2, len(roles) - self._width), 0)
        kept = ((one[:1] + one[1 + dropped :])[: self._width] for one in (tokens, roles))
        return self._row(*kept)

    def _plain(self, turns: Sequence[Turn]) -> tuple[list[int], list[int]]:
        """For a model without a template: as prompts and completions, one after another."""
        tokens = self.opening("")
        roles = [CONTEXT]
        for role, text in turns:
            more = [*self._tokens(text), self.end] if role == ASSISTANT else self.prompt(text)[1:]
            tokens += more
            roles += [SCORED if role == ASSISTANT else CONTEXT] * len(more)
        return tokens, roles

    def _templated(
        self, turns: Sequence[Turn], answers_next: bool = False
    ) -> tuple[list[int], list[int]]:
        """The template gets a mark for each text, so that only its own tokens can be special."""
        messages = [{"role": role, "content": _MARK} for role, _ in turns]
        try:
            options = {"tokenize": False, "add_generation_prompt": answers_next}
            first, *after = self._own.apply_chat_template(messages, **options).split(_MARK)
        except TemplateError as error:
            raise InputError(f"The model's chat template refuses a conversation: {error}") from None
        if len(after) != len(turns):
            raise InputError("The model's chat template drops a message. Leave out system ones.")
        tokens = self._tokens(first, split_special_tokens=False) or self.opening("")
        roles = [CONTEXT] * len(tokens)
        for (role, text), piece in zip(turns, after, strict=True):
            said, between = self._tokens(text), self._tokens(piece, split_special_tokens=False)
            if role == ASSISTANT and self.end not in between:
                between.insert(0, self.end)  # or it would never stop writing
            scored = len(said) + between.index(self.end) + 1 if role == ASSISTANT else 0
            roles += [SCORED] * scored + [CONTEXT] * (len(said) + len(between) - scored)
            tokens += said + between
        return tokens, roles

    def _padded(self, context: list[int], scored: list[int]) -> Tokens:
        return self._row(context + scored, [CONTEXT] * len(context) + [SCORED] * len(scored))

    def _row(self, tokens: list[int], roles: list[int]) -> Tokens:
        row = np.zeros((2, self._width), np.int32)
        row[:, : len(roles)] = tokens, roles
        return row
