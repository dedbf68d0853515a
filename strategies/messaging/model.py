"""A model as the server holds it: a stack of parts over the base."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from unlearning.models.adapters import applied
from unlearning.protocol.declarations import Kind
from unlearning.summary.rounded import SUMMARY, Summary, model_digest, summary_in
from unlearning.tensors import Tensors, digest

VECTOR = "task-vector"
_NOISED = "noised"  # the note that names the parts whose heads have noise


@dataclass(frozen=True)
class Part:
    """Tensors that are stored, sent and cached as one, under their digest."""

    kind: Kind
    digest: str
    load: Callable[[], Tensors] = field(compare=False, repr=False)

    @classmethod
    def of(cls, kind: Kind, tensors: Tensors) -> Self:
        return cls.lazy(kind, lambda: tensors)

    @classmethod
    def lazy(cls, kind: Kind, load: Callable[[], Tensors]) -> Self:
        """For one of many, such as each client's: it keeps no tensors in memory."""
        return cls(kind, digest(load()), load)


@dataclass(frozen=True)
class Model:
    parts: Mapping[str, Part] = field(default_factory=dict)  # published, lowest first
    private: Mapping[str, Part] = field(default_factory=dict)  # what the method keeps besides
    notes: Mapping[str, Any] = field(default_factory=dict)  # the same, as JSON

    def tensors(self) -> Tensors:
        """Load the published tensors, with every adapter merged in.

        Returns:
            The tensors by name. A task vector's are differences from the base, and not weights.
        """
        return functools.reduce(applied, (part.load() for part in self.parts.values()), {})

    def digest(self, base: str) -> str:
        """It depends on the base, the summary and the merged tensors, however they are stored."""
        return model_digest(self.tensors(), base, self.summary)

    @functools.cached_property
    def summary(self) -> Summary | None:
        """It is published with the tensors."""
        return summary_in(self.notes)

    def with_summary(self, summary: Summary | None) -> Self:
        return self.with_notes(**{SUMMARY: summary.model_dump(mode="json")}) if summary else self

    def with_parts(self, parts: Mapping[str, Part]) -> Self:
        return replace(self, parts={**self.parts, **parts})

    def with_private(self, private: Mapping[str, Part]) -> Self:
        return replace(self, private={**self.private, **private})

    def with_notes(self, **notes: Any) -> Self:
        return replace(self, notes={**self.notes, **notes})

    def without(self, *names: str) -> Self:
        """The model without the parts, private parts and notes of these names."""
        parts, private, notes = (
            {name: value for name, value in held.items() if name not in names}
            for held in (self.parts, self.private, self.notes)
        )
        return replace(self, parts=parts, private=private, notes=notes)


def with_vector(model: Model, tensors: Tensors) -> Model:
    """Replace a model's task vector.

    Args:
        model: The model. It is not changed.
        tensors: The new task vector, with the names that `model.tensors()` has.

    Returns:
        A model with these tensors as its only published part.
    """
    return replace(model, parts={VECTOR: Part.of("task-vector", tensors)})


def with_noised(model: Model, part: str) -> Model:
    return model.with_notes(**{_NOISED: sorted({*model.notes.get(_NOISED, ()), part})})


def unnoised(model: Model) -> frozenset[str]:
    return frozenset(model.parts) - {*model.notes.get(_NOISED, ())}
