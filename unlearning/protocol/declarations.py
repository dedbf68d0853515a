"""What a message declares of its tensors, and the check that it has just those."""

from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict

from unlearning.errors import WorkError
from unlearning.privacy import fixed_point
from unlearning.tensors import COUNT, Reply, Tensors

Payload = Literal["adapter", "task-vector", "gradient"]
Aggregate = Literal[
    "count", "metric", "layer-score", "class-vote", "prototype", "histogram", "handle", "totals"
]
Kind = Payload | Aggregate
Reduce = Literal["sum", "mean", "each"]  # `each`: the server needs every client's own
MASKED = "masked"  # the one tensor of a group under secure aggregation
NOT_FINITE = "holds NaN or infinity"


class Undeclared(WorkError):
    """A message differs from its declaration."""


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class TensorSpec(Strict):
    """Tensors that come all together or, if optional, not at all."""

    kind: Kind
    fields: dict[str, tuple[str, tuple[int, ...]]]  # by name: type and shape
    reduce: Reduce = "each"
    optional: bool = False

    @classmethod
    def like(
        cls, kind: Kind, example: Tensors, reduce: Reduce = "each", optional: bool = False
    ) -> Self:
        fields = {name: _type_and_shape(tensor) for name, tensor in example.items()}
        return cls(kind=kind, fields=fields, reduce=reduce, optional=optional)

    @classmethod
    def counted(cls, kind: Kind, example: Tensors, reduce: Reduce = "mean") -> Self:
        """A group with its sample count. A client without such samples leaves it out."""
        return cls.like(kind, {**example, COUNT: torch.tensor(0)}, reduce, optional=True)


def updates_among(declared: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    """The groups that secure aggregation masks: all but plain counts.

    It goes by their tensors, and not by their kind, which is only the server's word.
    """
    return {
        name: spec
        for name, spec in declared.items()
        if COUNT in spec.fields or any("float" in kind for kind, _ in spec.fields.values())
    }


def as_sent(declared: Mapping[str, TensorSpec], is_masked: bool) -> Mapping[str, TensorSpec]:
    """As a reply's groups travel. Masked, one that a client leaves out looks like any other."""
    if not is_masked:
        return declared
    sizes = {n: (s.kind, fixed_point.length(s.fields)) for n, s in updates_among(declared).items()}
    return dict(declared) | {
        name: TensorSpec(kind=kind, fields={MASKED: ("int64", (size,))}, reduce="sum")
        for name, (kind, size) in sizes.items()
    }


def _type_and_shape(tensor: torch.Tensor) -> tuple[str, tuple[int, ...]]:
    return str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)


def check(groups: Reply, declared: Mapping[str, TensorSpec]) -> None:
    for name, group in declared.items():
        if name not in groups and not group.optional:
            raise Undeclared(f"{name} is missing")
    for name, tensors in groups.items():
        if name not in declared:
            raise Undeclared(f"{name} was not declared")
        kind = declared[name].kind
        fields = declared[name].fields
        for field in sorted(fields.keys() ^ tensors.keys()):
            raise Undeclared(
                f"{name}/{field} {'is missing' if field in fields else 'was not declared'}"
            )
        for field, tensor in tensors.items():
            if (found := _type_and_shape(tensor)) != fields[field]:
                raise Undeclared(f"{name}/{field} is {found}, and {fields[field]} was declared")
            if tensor.is_floating_point() and not np.isfinite(tensor.numpy(force=True)).all():
                raise Undeclared(
                    f"{name}/{field} {NOT_FINITE}. Training has diverged: lower the "
                    "learning rate, or check that client's data"
                )
            if (kind == "count" or field == COUNT) and (tensor < 0).any():
                raise Undeclared(f"{name}/{field} is a negative count")
