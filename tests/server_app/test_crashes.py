"""The server may die, or its disk may fill, at any commit point."""

import errno
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from sqlalchemy.orm import Session

from fedforget import verify
from tests.support import samples
from tests.support.rig import OPERATOR, Rig
from unlearning.errors import InputError


class Killed(BaseException):
    """No handler of the server's catches it."""


@contextmanager
def failing(at, error, after_effect, passed=None):
    """Make the `at`-th commit of the ledger, or renaming or removal of a model file, fail."""
    passed, reached = [] if passed is None else passed, []

    def guarded(real, counts):
        def call(*arguments, **named):
            if not counts(*arguments):
                return real(*arguments, **named)
            passed.append(real.__name__)
            if len(passed) - 1 != at:
                return real(*arguments, **named)
            reached.append(real.__name__)
            if after_effect:
                real(*arguments, **named)
            raise error

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Session, "commit", guarded(Session.commit, lambda _: True))
        patch.setattr(os, "replace", guarded(os.replace, lambda _, to: to.parent.name == "models"))
        patch.setattr(
            Path, "unlink", guarded(Path.unlink, lambda path: path.suffix == ".safetensors")
        )
        yield reached


def story(rig):
    """Train, forget two in a batch, train on, undo one, purge. Each step is asked for once."""
    rig.open()
    first = rig.submit("class:one", key="first")
    rig.submit("subject:person-3", key="second")
    steps = {
        "train": lambda: rig.api.train(OPERATOR, 1),
        "undo": lambda: rig.api.undo(OPERATOR, first),
        "purge": lambda: rig.api.purge(OPERATOR),
    }
    for ask in list(steps.values())[len(rig.status()["jobs"]) - 1 :]:
        rig.drain()
        ask()
    rig.drain()


def outcome(rig):
    status, events = rig.status(), []
    for request in status["requests"]:
        checked = verify(rig.api.receipt(OPERATOR, request["id"]), rig.state.public_key)
        events.append([event["event"] for event in checked["events"]])
    files = sorted(path.name for path in rig.state.models.iterdir())
    requests = [(r["status"], r["samples"], r["purge_pending"]) for r in status["requests"]]
    return status["model"], status["training"]["rounds"], requests, events, files


@pytest.mark.parametrize(
    ("method", "every"),
    [
        ("fused", 6),
        *(pytest.param(name, 1, marks=pytest.mark.slow) for name in ("fused", "analytic")),
    ],
)
def test_dying_at_any_commit_point_changes_no_outcome(method, every, tmp_path, data):
    def new_rig(name):
        settings = samples.QUICK | {"rounds": 2, "limit": 60, "compare": True, "fused__rounds": 1}
        settings |= {"audits": "none", "local_epochs": 1, "method": method}
        return Rig(tmp_path / name, 2, start=False, data=str(data), **settings)

    undisturbed = new_rig("undisturbed")
    with failing(None, None, False, points := []):
        story(undisturbed)
    expected, seen = outcome(undisturbed), set()
    undisturbed.close()
    assert expected[3] == [
        ["forgotten", "audited", "undone"],
        ["forgotten", "audited", "replayed", "purged"],
    ]
    # Dying just after a point leaves the same disk as dying just before the next.
    for point in sorted({*range(0, len(points), every), *map(points.index, points)}):
        rig = new_rig("killed")
        try:
            with failing(point, Killed(), after_effect=True) as reached:
                story(rig)
        except Killed:
            story(rig)
        assert outcome(rig) == expected, f"after dying at point {point}, {reached}"
        rig.close()
        shutil.rmtree(rig.directory)
        seen.update(reached)
    assert seen == {"commit", "replace", "unlink"}
    assert point > 30


def test_training_resumes_from_its_last_round(federate):
    rig = federate(start=False, rounds=5).open()

    def die(client, order, reply):
        if order.round == 4:
            raise Killed

    rig.grid.tamper = die
    with pytest.raises(Killed):
        rig.drain()
    rig.grid.tamper, rig.grid.log = lambda *_: None, []
    rig.open().drain()
    assert {order.round for _, order, _, _ in rig.grid.log if order.rows == "new"} == {4, 5}
    whole = federate(rounds=5).status()["training"]
    assert all(rig.status()["training"][k] == whole[k] for k in ("model", "rounds", "bytes_up"))


def test_full_disk_puts_the_request_off_and_leaves_the_state_whole(federate):
    expected = federate(fused__rounds=1).forget("class:one")["model_after"]
    failures = 0
    for point in range(7):
        rig = federate(fused__rounds=1)
        before, name = rig.digest, rig.submit("class:one")
        with failing(point, OSError(errno.ENOSPC, "No space left on device"), after_effect=False):
            rig.drain()
        request = rig.status(name)
        if request["status"] == "waiting":
            failures += 1
            assert "No space left on device" in request["error"]
            assert rig.digest == before == rig.model.digest(rig.server.federation.base)
            rig.open().drain()
        assert rig.digest == expected
    assert failures >= 4


def test_second_server_on_a_state_is_refused(federate):
    first = federate()
    with pytest.raises(InputError, match="Another server is using"):
        Rig(first.directory)


def test_damaged_model_file_is_named_and_never_used(federate):
    rig = federate()
    (path,) = rig.state.models.iterdir()
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    request = rig.open().forget("class:one")
    assert request["status"] == "waiting"
    assert "missing or damaged" in request["error"]
