"""What a Strategy asks of one client."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from strategies.messaging.model import Model, Part
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.headers import Attempt, RowChoice
from unlearning.protocol.steps import StepKind, kind_of


@dataclass(frozen=True)
class Instruction:
    """The step that a client is to run, its inputs, and all that the client may answer."""

    step: str
    expects: Mapping[str, TensorSpec] = field(default_factory=dict)
    models: tuple[Model, ...] = ()  # cached by the client, so each part is sent once
    tensors: Part | None = None  # for this round alone
    arguments: Mapping[str, Any] = field(default_factory=dict)
    extra_tensors: Part | None = None  # likewise, of another kind
    round: int = 0
    rows: RowChoice = "current"
    continues: bool = False  # whether an earlier round of the same phase has gone before
    scored: bool = False  # whether `tensors` on `models` is a whole model, to score for a curve
    attempt: Attempt | None = None  # under secure aggregation, the federation adds it

    @property
    def computes(self) -> bool:
        """Whether the client computes on its rows, and does not just keep its books."""
        return kind_of(self.step) != StepKind.BOOKKEEPING


Instructions = Mapping[str, Instruction]  # by client
