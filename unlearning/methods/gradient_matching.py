"""FOUL's server step: an update that agrees with retained clients and opposes forgotten ones."""

import torch
from torch import Tensor

_STEPS = 500
_TINY = 1e-12


def objective(gram: Tensor, shares: Tensor, signed: Tensor, kappa: float) -> Tensor:
    """J = ⟨g0, d⟩ + κ‖g0‖‖d‖, where g0 and d weigh the updates by `shares` and `signed`."""
    length = (signed @ gram @ signed).clamp(min=0).add(_TINY).sqrt()
    return signed @ gram @ shares + kappa * (shares @ gram @ shares).clamp(min=0).sqrt() * length


def solve_weights(gram: Tensor, shares: Tensor, forgotten: Tensor, kappa: float) -> Tensor:
    """The γ with the lowest J, by mirror descent. It sums to 1 over each of the two sides.

    Only inner products enter, so the work depends on the number of clients, not of weights.
    """
    if forgotten.all() or not forgotten.any():
        raise ValueError("Gradient matching needs both retained and forgotten clients.")
    gram = gram / gram.diagonal().mean().clamp(min=1e-300)
    signs = torch.where(forgotten, -1.0, 1.0).to(gram.dtype)
    radius = kappa * (shares @ gram @ shares).clamp(min=0).sqrt()
    logits = torch.zeros_like(shares)
    best = logits
    lowest = torch.inf
    for _ in range(_STEPS):
        weights = torch.empty_like(shares)
        for side in (forgotten, ~forgotten):
            weights[side] = logits[side].softmax(0)
        signed = signs * weights
        if (value := float(objective(gram, shares, signed, kappa))) < lowest:
            best = weights
            lowest = value
        length = (signed @ gram @ signed).clamp(min=0).add(_TINY).sqrt()
        logits = logits - signs * (gram @ shares + radius * gram @ signed / length)
    return best


def matched_update(updates: Tensor, counts: Tensor, forgotten: Tensor, kappa: float) -> Tensor:
    """g = g0 + κ‖g0‖·d/‖d‖, from one row of weight changes per client."""
    rows = updates.double()
    shares = counts.double() / counts.sum()
    weights = solve_weights(rows @ rows.T, shares, forgotten, kappa)
    mean = shares @ rows
    direction = torch.where(forgotten, -weights, weights) @ rows
    if direction.norm() > 1e-6 * rows.norm(dim=1).mean():
        mean = mean + kappa * mean.norm() * direction / direction.norm()
    return mean.to(updates.dtype)
