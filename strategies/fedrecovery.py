"""FedRecovery (Zhang et al., IEEE TIFS 2023)."""

import torch

from strategies.base.history import HistoryStrategy
from strategies.extending import Cost, LocateResult, Model
from strategies.messaging.model import Part, with_vector
from unlearning.methods.history import FEDRECOVERY, FedRecoveryOptions, residual
from unlearning.tensors import Tensors, seeded, weighted_mean


class FedRecovery(HistoryStrategy):
    """θ - Σ w·δ + noise, on the server alone. The noise is not calibrated to any guarantee."""

    method = FEDRECOVERY
    options: FedRecoveryOptions

    def forget(self, model: Model, survey: LocateResult) -> Model:
        def applied_and_retained(updates: dict[str, Part]) -> tuple[Tensors, Tensors]:
            retained = (part.load() for c, part in updates.items() if c not in self.context.leaving)
            return weighted_mean(part.load() for part in updates.values()), weighted_mean(retained)

        rounds = map(applied_and_retained, self.stored(model).values())
        tensors = model.tensors()
        with seeded(self.settings.seed, "fedrecovery", model.digest(self.federation.base)):
            for name, share in residual(rounds, self.form.parameters).items():
                noise = self.options.sigma * torch.randn(share.shape)
                tensors[name] = tensors[name] - share + noise
        return with_vector(model, tensors)

    def estimate(self, model: Model, survey: LocateResult) -> Cost:
        return Cost()
