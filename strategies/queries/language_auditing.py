"""The audit of a language model: perplexities, membership by token losses, and a secret's rank."""

from collections.abc import Collection, Sequence

from strategies.messaging.context import JobContext
from strategies.messaging.federation import Federation
from strategies.messaging.instruction import Instruction
from strategies.messaging.model import Model
from strategies.queries import scoring
from strategies.queries.auditing import Audited, names_canary, roc_curves
from unlearning.audits import language
from unlearning.audits.verdict import MODELS, Measurements, Ranks, judge
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.targets import natural_order


def audit(
    federation: Federation, context: JobContext, models: Sequence[Model], tests: Collection[str]
) -> list[Audited]:
    """`models` are the original, the unlearned, and up to two retrained ones."""
    settings = federation.settings
    clients = natural_order(federation.clients.known - context.gone)
    scores = dict(zip(MODELS, scoring.evaluate(federation, context, *models), strict=False))

    def inspection(place: int, client: str) -> Instruction:
        counts = language.empty_counts(len(models), len(context.reaching(client)))
        share = {"start": place, "step": len(clients)} if settings.canary_target else None
        expects = {"counts": TensorSpec.like("histogram", counts, "sum")}
        arguments = {"tests": sorted(tests), "candidates": share}
        return Instruction("inspect-tokens", expects, tuple(models), arguments=arguments)

    replies = federation.ask({c: inspection(n, c) for n, c in enumerate(clients)}, context)
    counts = replies.total(
        "counts",
        start=language.empty_counts(len(models), len(context.targets)),
        places=lambda client, field: context.reaching(client) if field == "histograms" else ...,
    )
    ranks = Ranks((counts["outranking"] + 1).tolist(), int(counts["candidates"]) + 1)
    planted = ranks.candidates > 1
    audited = []
    for place, target in enumerate(context.targets):
        sides = counts["histograms"][place]
        histograms = (sides * sides.any(-1, True).all(-2, True)).numpy()  # one side is of no use
        found = Measurements(
            models=len(models),
            histograms=histograms,
            secret=ranks if planted and names_canary(settings, target) else None,
            independent=target.kind != "subject",
        )
        metrics = {
            name: one.of(place) | ({"secret_rank": rank} if planted else {})
            for (name, one), rank in zip(scores.items(), ranks.by_model, strict=True)
        }
        evidence = {"roc": roc_curves(histograms)}
        audited.append(Audited(metrics, judge(found, settings.false_alarm), evidence))
    return audited
