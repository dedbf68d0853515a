"""FUDP (Wang et al., arXiv 2110.11794)."""

from strategies.extending import Cost, LocateResult, Model, Round, TaskVectorStrategy
from strategies.messaging.aggregation import Replies
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import with_vector
from unlearning.errors import WorkError
from unlearning.methods import fudp
from unlearning.methods.class_sums import empty_class_sums
from unlearning.protocol.declarations import TensorSpec

_CHANNELS = "channels"


class Fudp(TaskVectorStrategy):
    """Rank channels by TF-IDF with classes as documents, prune the first, and train the rest."""

    method = fudp.FUDP
    options: fudp.FudpOptions

    def lacks(self, model: Model, survey: LocateResult) -> str | None:
        if not fudp.prunable(self.form):
            return "only the head is trained, so there are no channels to prune"
        return super().lacks(model, survey)

    def forget(self, model: Model, survey: LocateResult) -> Model:
        model = self.repeat("prune", 1, model, self._pruning)
        self.findings = {"pruned_channels": sum(map(len, model.notes[_CHANNELS].values()))}
        return self.repeat("tune", self.options.rounds, model, self._tuning).without(_CHANNELS)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        return self.traffic(self.options.rounds, len(self.clients), model.tensors(), light_rounds=1)

    def _pruning(self, model: Model, number: int) -> Round:
        layers = fudp.prunable(self.form)
        names = self.settings.class_names
        empty = empty_class_sums(len(names), sum(layers.values()))
        expects = {"activations": TensorSpec.like("prototype", empty, "sum", optional=True)}
        instruction = Instruction("fudp.activations", expects, (model,))

        def prune(replies: Replies) -> Model:
            sums, counts = replies.total("activations", start=empty).values()
            seen = [name for name, rows in zip(names, counts, strict=True) if rows]
            labels = [seen.index(n) for t in self.context.targets for n in t.values if n in seen]
            if not labels:
                raise WorkError("No client has min-count rows of the class. Use another method.")
            by_layer = (sums / counts[:, None])[counts > 0].split(list(layers.values()), 1)
            channels = {
                layer: fudp.marking_channels(activations, labels, self.options.share)
                for layer, activations in zip(layers, by_layer, strict=True)
            }
            return self._pruned(model.with_notes(**{_CHANNELS: channels}))

        return Round(dict.fromkeys(self.clients, instruction), prune)

    def _tuning(self, model: Model, number: int) -> Round:
        channels = {_CHANNELS: model.notes[_CHANNELS]}
        tuning = self.averaging("fudp.tune", model, self.clients, arguments=channels)
        return Round(tuning.asks, lambda replies: self._pruned(tuning.combine(replies)))

    def _pruned(self, model: Model) -> Model:
        return with_vector(model, fudp.pruned(self.form, model.tensors(), model.notes[_CHANNELS]))
