"""A few seeded histories, and proof that they would notice the faults that they are for."""

import pytest
from hypothesis import seed
from hypothesis.stateful import run_state_machine_as_test

from client_app import local_data
from client_app.manifest import Manifest
from client_app.reconciling import Reconciler
from strategies.base.forgetting import Batch
from tests.histories.machine import METHODS, History, tally, with_settings
from tests.histories.private import PrivateHistory
from tests.suites import slow
from unlearning.data.sources import open_source


def run(methods, histories, kind=History):
    machine = seed(0)(type("History", (kind,), {"methods": methods}))
    run_state_machine_as_test(machine, settings=with_settings(histories, derandomize=False))


@pytest.mark.parametrize("method", ["analytic", "fused", *slow("fedwiper", "retrain")])
def test_histories_keep_receipts_true_and_requests_moving(method):
    before = tally["digests compared"]
    run([method], 3)
    assert tally[f"histories of {method}"] > 0
    assert tally["digests compared"] > before


@pytest.mark.parametrize(
    ("method", "histories"),
    [("analytic", 2), *(pytest.param(name, 6, marks=pytest.mark.slow) for name in METHODS)],
)
def test_histories_with_noise_and_secure_aggregation(method, histories):
    before = tally.copy()
    run([method], histories, PrivateHistory)
    assert (tally - before).keys() > {"digests compared", "masked replies", "rounds"}


def rebuilt_on_trust(self, recorded):
    guess = self._admitting(Manifest(), 1, self.undoable.emptied())
    return guess.stamped(recorded.round, recorded.stamp)


def all_held_up(self, error):
    return dict.fromkeys(self.targets, error)


FAULTS = {
    "a lost manifest is rebuilt on trust": ("analytic", Reconciler, "_proven", rebuilt_on_trust),
    "one missing file spoils all rows": ("analytic", local_data, "open_unchecked", open_source),
    # With its stored features, the closed form goes on without deleted rows, and seldom waits.
    "a batch waits as a whole": ("fedwiper", Batch, "held_up_by", all_held_up),
}


@pytest.mark.slow
@pytest.mark.timeout(1800)  # a fault may take most of the histories to show
@pytest.mark.parametrize("fault", FAULTS)
def test_histories_notice_a_fault(fault, monkeypatch):
    method, *patch = FAULTS[fault]
    monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError):
        run([method], 100)
