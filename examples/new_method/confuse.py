"""A new method: teach the model to know nothing of the data, then train on the rest."""

from pydantic import Field
from torch import Tensor

from strategies import extending as ff


class ConfuseOptions(ff.Options):
    rounds: int = Field(3, ge=0, description="Rounds of repair. Set it as confuse.rounds.")


def confuse(site: ff.Site) -> ff.Reply:
    """The client's half: train the given vector towards equal odds on the forgotten rows."""
    examples = site.examples(site.forgotten(), site.form.encoder({}))
    if not len(examples):
        return {}

    def loss(vector: dict[str, Tensor], batch: Tensor) -> Tensor:
        return -site.form.scores(vector, examples.inputs(batch)).log_softmax(1).mean()

    vector, _ = ff.train_vector(site, site.received, examples, loss)
    return {"update": ff.counted(vector, len(examples))}


class Confuse(ff.TaskVectorStrategy):
    """The server's half. Rounds that go through `repeat` are checkpointed and metered."""

    method = ff.Method(
        name="confuse",
        summary="Train towards equal odds on the data, then repair.",
        guarantee="approximate",
        form=ff.TaskVectorForm,
        needs_data=True,
        options=ConfuseOptions,
        steps={"step": confuse},
    )

    @property
    def rounds(self) -> int:
        return self.settings.options_for("confuse", ConfuseOptions).rounds

    def forget(self, model: ff.Model, survey: ff.LocateResult) -> ff.Model:
        def confusing(current: ff.Model, number: int) -> ff.Round:
            instruction = self.vector_instruction("confuse.step", current.tensors())
            asks = dict.fromkeys(survey.holders, instruction)
            return ff.Round(asks, lambda replies: ff.averaged(current, replies))

        model = self.repeat("confuse", 1, model, confusing)
        return self.repeat("repair", self.rounds, model, self.plain_round)

    def estimate(self, model: ff.Model, survey: ff.LocateResult) -> ff.Cost:
        return self.estimate_rounds(model, 1 + self.rounds)
