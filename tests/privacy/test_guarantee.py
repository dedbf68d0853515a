"""Whether the noise gives the privacy that it states.

No seed can repeat the noise. The margins leave a false alarm less than one chance in a million.
"""

import functools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.privacy import attacks
from tests.privacy.attacks import digits, empty_release, flat, following, table
from tests.support.suites import slow
from unlearning import ridge
from unlearning.methods.analytic import budget
from unlearning.methods.analytic.noise import Noise
from unlearning.privacy import gaussian


def test_attack_finds_the_forgotten_row_without_noise():
    assert attacks.picked_out(10) >= 8


@pytest.mark.parametrize("width", [32, *slow("")])
def test_attack_stays_within_epsilon(width):
    assert attacks.picked_out(20, 1, width, noisy=False) >= 12  # it is not the features that hide
    allowed = 200 * (math.e / 1797 + attacks.DELTA)  # on average
    assert attacks.picked_out(200, 1, width) <= 5
    assert allowed**6 / math.factorial(6) < 2e-6


def require_within_epsilon(trials):
    with_row, without_row, separation = attacks.best_test(*digits(1, 16), trials)
    assert attacks.lower_bound(with_row, without_row, doubt=1e-7) < 1
    assert 0.8 < attacks.epsilon_at(separation) <= 1


def test_best_attack_on_the_sums_stays_within_epsilon():
    require_within_epsilon(200)


@pytest.mark.parametrize("fault", ["half the scale", "one draw for all", "no fresh draw"])
def test_too_little_noise_is_noticed(fault, monkeypatch):
    sample, draw, calls = gaussian.sample, Noise.draw, iter(range(10**6))
    if fault == "half the scale":
        monkeypatch.setattr(gaussian, "sample", lambda scale, count: sample(scale / 2, count))
    elif fault == "one draw for all":
        monkeypatch.setattr(Noise, "draw", functools.cache(draw))
    else:
        monkeypatch.setattr(
            Noise,
            "draw",
            lambda *a: {n: t * (1 - k) for k in [next(calls) % 2] for n, t in draw(*a).items()},
        )
    with pytest.raises(AssertionError):
        require_within_epsilon(20)


@given(st.integers(0, 10**6), st.integers(2, 40))
def test_no_row_is_longer_than_the_noise_assumes(seed, width):
    features = np.random.default_rng(seed).integers(-127, 128, (20, width), np.int8) // (
        seed % 9 + 1
    )
    bounded = Noise(60.5, 1).bounded(features)
    lengths = [np.linalg.norm(one.astype(float), axis=1) for one in (features, bounded)]
    assert lengths[1].max() <= 60.5
    assert (bounded == features)[lengths[0] <= 60.5].all()


def test_every_subject_can_be_admitted_and_erased_in_any_steps():
    rows, none = np.arange(1, budget.MOST_ROWS + 2), np.zeros(budget.MOST_ROWS + 1, int)
    assert budget.can_afford(none, none, none, rows).tolist() == [True] * budget.MOST_ROWS + [False]


@given(st.lists(st.sets(st.integers(0, 11)), min_size=1, max_size=12), st.integers(0, 99))
def test_one_persons_releases_never_add_up_to_more_than_the_budget(steps, seed):
    """With opposed rows, which move the sums furthest, and without any noise."""
    form = digits(1, 16)[0]
    random = np.random.default_rng(seed)
    angles = random.choice([0, 2 * np.pi / 3, np.pi / 2, np.pi], 12)
    features = torch.zeros(12, 16, dtype=torch.int8)
    features[:, :2] = torch.from_numpy(np.stack([np.cos(angles), np.sin(angles)], 1) * 49).round()
    labels, rows = torch.from_numpy(random.integers(2, size=12)), table(12, b"p" * 32)
    scales = torch.full((136 + 160,), 1 / math.sqrt(2), dtype=torch.float64)
    scales[ridge.diagonal_places(16)], scales[136:] = 1, 1 / form.noise.length
    release, spent = empty_release(form), 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gaussian, "sample", lambda scale, count: np.zeros(count, np.int64))
        for present in [*steps, set()]:
            later = following(release, rows[sorted(present)], features, labels)
            assert {*later.rows["draw"].tolist()} <= present
            spent += ((flat(later.sums()) - flat(release.sums())) / scales).square().sum()
            release = later
    assert math.sqrt(spent) / form.noise.scale <= gaussian.ratio_for(1, attacks.DELTA)
