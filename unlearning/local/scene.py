"""A message like the one that a step's Strategy would send, with which the step is rehearsed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from unlearning.protocol.documents import Json
from unlearning.tensors import Tensors


@dataclass(frozen=True)
class Scene:
    models: Sequence[Tensors] = ()
    received: Tensors = field(default_factory=dict)
    extra_tensors: Tensors = field(default_factory=dict)
    arguments: Json = field(default_factory=dict)
    recipe: Json = field(default_factory=dict)  # fields of it that the step needs
