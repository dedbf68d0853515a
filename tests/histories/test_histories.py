"""A few seeded histories, and proof that they would notice the faults that they are for."""

import ast
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import func, select

from client_app.data import local_data
from client_app.data.returning import Returning
from client_app.state import reconciling
from client_app.state.manifest import Manifest
from client_app.state.reconciling import Reconciler
from server_app.jobs import finalising
from server_app.ledger import erasures, lookup
from server_app.ledger.cases import holding
from server_app.ledger.models import parts
from server_app.ledger.tables import ReceiptEntry
from server_app.sites import purge_confirmation
from strategies.base.forgetting import Batch
from tests.histories import steps
from tests.histories.machine import METHODS, History, tally
from tests.histories.models import ModelHistory
from tests.histories.private import PrivateHistory
from tests.support.suites import slow


@pytest.mark.parametrize("method", ["analytic", *slow("fused", "fedwiper", "retrain")])
def test_histories_keep_statements_true_and_requests_moving(method):
    before = tally.copy()
    for seed in range(2):
        History(seed, method).run()
    assert (tally - before).keys() > {"digests compared", "erasures checked against the disks"}


@pytest.mark.parametrize(
    ("method", "histories"),
    [("analytic", 1), *(pytest.param(name, 6, marks=pytest.mark.slow) for name in METHODS)],
)
def test_histories_with_noise_and_secure_aggregation(method, histories):
    before = tally.copy()
    for seed in range(histories):
        PrivateHistory(seed, method).run()
    assert (tally - before).keys() > {"digests compared", "masked replies", "rounds"}


@pytest.mark.parametrize("seed", [0, *slow(1, 2, 3)])
def test_histories_of_several_models(seed):
    before = tally.copy()
    ModelHistory(seed).run(24 if seed else 12)
    assert (tally - before)["digests compared among several models"]


@pytest.mark.slow
def test_histories_notice_a_model_that_speaks_for_one_that_is_behind(monkeypatch):
    monkeypatch.setattr(parts, "_progress_of_request", lambda part: part.standing != "erased")
    with pytest.raises(AssertionError):
        for seed in range(4):
            ModelHistory(seed).run()


@pytest.mark.parametrize("name", ["oracle", "letters", "statements", "disks", "sites"])
def test_oracle_shares_no_code_with_the_product(name):
    tree = ast.parse(Path(__file__).with_name(f"{name}.py").read_text())
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    modules |= {
        a.name for node in ast.walk(tree) if isinstance(node, ast.Import) for a in node.names
    }
    product = ("fedforget", "server_app", "client_app", "strategies", "unlearning")
    own = {"tests.histories", "tests.histories.sites"}
    assert {module for module in modules if module.startswith((*product, "tests"))} <= own


def purges_are_counted(patch):
    """Each id is the next number, and a site with a number that high has confirmed."""

    def begin_purge(server, session, requests, original=finalising.begin_purge):
        original(server, session, requests)
        lookup.model(session).purge_id = f"{lookup.model(session).purges:032x}"

    def confirmed(server, session):
        latest, online = lookup.model(session).purge_id, server.clients.online
        return {c for c in server.clients.available if online[c].header.purge >= latest}

    patch.setattr(finalising, "begin_purge", begin_purge)
    patch.setattr(purge_confirmation, "confirmed", confirmed)


def rows_are_known_by_name_alone(patch):
    for module in (local_data, reconciling):
        patch.setattr(
            module,
            "returning",
            lambda _, __, rows, *more: Returning(np.zeros(len(rows), bool), set()),
        )


def copies_are_judged_by_changes_of_the_digest(patch):
    def changes(session, model, entry):
        before, after = (
            func.json_extract(ReceiptEntry.entry, f"$.content.model_{when}")
            for when in ("before", "after")
        )
        return session.scalar(
            select(func.count()).where(ReceiptEntry.number > entry, before != after)
        )

    patch.setattr(erasures, "_held_by_copy", changes)


def training_drops_deleted_rows(patch):
    def admitting(manifest, number, staying, offered, original=Manifest.admitting):
        return original(
            manifest, number, staying & np.isin(manifest.rows["key"], offered["key"]), offered
        )

    patch.setattr(Manifest, "admitting", admitting)


def cases_know_only_their_own_requests(patch):
    def own(attempts, named, *rest, original=holding.Holding):
        return original(attempts, [one for one in named if one in attempts], *rest)

    patch.setattr(holding, "Holding", own)


ASKING = [steps.forget_subject, steps.purge]
FAULTS = {  # with the steps of the histories, and what the oracle says
    purges_are_counted: ([steps.join, steps.restore_server], "still has|has a model"),
    rows_are_known_by_name_alone: ([*ASKING, steps.blank_a_subject], "has returned"),
    copies_are_judged_by_changes_of_the_digest: (
        [steps.take_a_copy, steps.add_a_row_of_someone_new, steps.delete_people],
        "a copy|a clean copy",
    ),
    cases_know_only_their_own_requests: (
        [steps.forget_subject, steps.ask_again, steps.withdraw_a_case],
        "said to be in the model|the count is wrong",
    ),
    training_drops_deleted_rows: ([*ASKING, steps.replace_the_export], "without a request"),
}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_short_histories_notice_a_false_statement(fault, monkeypatch):
    some_steps, words = FAULTS[fault]
    fault(monkeypatch)
    with pytest.raises(AssertionError, match=words):
        for seed in range(8):
            History(seed, "analytic", some_steps).run(length=10)


def rebuilt_on_trust(self, recorded):
    guess = self._admitting(Manifest(), 1, self.undoable.emptied())
    return guess.stamped(recorded.round, recorded.stamp)


def all_held_up(self, error):
    return dict.fromkeys(self.targets, error)


RARER_FAULTS = {
    "a lost manifest is rebuilt on trust": ("analytic", Reconciler, "_proven", rebuilt_on_trust),
    # With its stored features, the closed form goes on without deleted rows, and seldom waits.
    "a batch waits as a whole": ("fedwiper", Batch, "held_up_by", all_held_up),
}


@pytest.mark.slow
@pytest.mark.timeout(1800)  # a fault may take most of the histories to show
@pytest.mark.parametrize("fault", RARER_FAULTS)
def test_histories_notice_a_fault(fault, monkeypatch):
    method, *patch = RARER_FAULTS[fault]
    monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError):
        for seed in range(100):
            History(seed, method).run()
