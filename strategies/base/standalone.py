"""What SATA and SAFA share: keeping track of each client's standalone vector.

The note `standalone/CLIENT` has its handle on the client and the rows it was trained on. A
private part of the same name is the server's own copy, if it has one.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import torch

from strategies.base.fedavg import TaskVectorStrategy
from strategies.base.method import LOSS
from strategies.messaging.aggregation import ByClient, Replies
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Model, Part
from unlearning.protocol.declarations import TensorSpec
from unlearning.tensors import COUNT, Tensors

_HANDLE = {"handle": torch.zeros(32, dtype=torch.uint8)}
_KEPT = {"kept": TensorSpec.counted("handle", _HANDLE, "each")}


def entry(client: str) -> str:
    return f"standalone/{client}"


class StandaloneStrategy(TaskVectorStrategy):
    def initial(self) -> Model:
        return super().initial().with_notes(trained_without=self.context.partial_exclusions)

    def kept_by(self, model: Model, client: str) -> list[str]:
        return [model.notes[entry(client)]["handle"]] if entry(client) in model.notes else []

    def released(self, model: Model) -> Model:
        return model.without(*map(entry, self.context.leaving))

    def with_standalone(
        self, instruction: Instruction, model: Model, client: str, upload: bool
    ) -> Instruction:
        """Have the client also train its standalone vector."""
        handles = self.kept_by(model, client)
        stored = [
            handle for other in self.context.stored() for handle in self.kept_by(other, client)
        ]
        arguments = {
            "handle": handles[0] if handles else None,
            "keep": handles + stored,
            "upload": upload,
        }
        expects = {**instruction.expects, **LOSS, **_KEPT, **(self._upload() if upload else {})}
        return replace(instruction, arguments=arguments, expects=expects)

    def noting_standalones(self, model: Model, replies: Replies) -> Model:
        for client, reply in replies.items():
            if kept := reply.get("kept"):
                handle = f"sha256:{kept['handle'].numpy().tobytes().hex()}"
                note = {"handle": handle, "rows": int(kept[COUNT])}
                model = model.without(entry(client)).with_notes(**{entry(client): note})
            if "standalone" in reply:
                escrowed = Part.lazy("task-vector", partial(reply.__getitem__, "standalone"))
                model = model.with_private({entry(client): escrowed})
        return model

    def hand_over(self, model: Model, client: str) -> Instruction:
        handle = model.notes[entry(client)]["handle"]
        return Instruction("sata.hand-over", self._upload(), arguments={"handle": handle})

    def vector_of(self, model: Model, client: str, replies: ByClient) -> Tensors | None:
        if entry(client) in model.private:
            return model.private[entry(client)].load()
        return replies.get(client, {}).get("standalone")

    def rows_of(self, model: Model, clients: Iterable[str]) -> dict[str, int]:
        """Those of the clients that have a standalone vector, and its rows."""
        return {c: model.notes[entry(c)]["rows"] for c in clients if entry(c) in model.notes}

    def _upload(self) -> dict[str, TensorSpec]:
        return {"standalone": TensorSpec.like("task-vector", self.form.zero(), optional=True)}
