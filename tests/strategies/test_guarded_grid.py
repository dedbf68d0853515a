"""Whatever goes wrong in the SuperLink makes a request wait."""

from types import SimpleNamespace

import httpx
import pytest
from flwr.supercore.inflatable.inflatable_utils import ObjectPushError
from flwr.supercore.run import RunNotRunningException

from strategies.messaging import guarded_grid
from strategies.messaging.guarded_grid import GuardedGrid
from unlearning.errors import Unavailable


def failing(error, directory):
    def fail(*_):
        yield from ()  # a Grid may fail only when its result is read
        raise error

    grid = SimpleNamespace(push_messages=fail, pull_messages=fail, get_nodes=fail)
    return GuardedGrid(grid, directory)


@pytest.mark.parametrize("error", [ObjectPushError("id", 1, "session"), httpx.ReadError("reset")])
@pytest.mark.parametrize("free", [10**6, 10**10])
def test_each_call_names_the_disk_or_else_the_error(error, free, tmp_path, monkeypatch):
    monkeypatch.setattr(guarded_grid.shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    grid = failing(error, tmp_path)
    words = "server's disk is too full" if free == 10**6 else type(error).__name__
    for call in (lambda: grid.push_messages([0]), lambda: grid.pull_messages([0]), grid.get_nodes):
        with pytest.raises(Unavailable, match=words):
            call()


def test_messages_that_were_refused_in_silence_are_not_awaited(tmp_path):
    with pytest.raises(Unavailable, match="too large"):
        GuardedGrid(SimpleNamespace(push_messages=lambda _: []), tmp_path).push_messages([0])


def test_end_of_the_run_passes(tmp_path):
    with pytest.raises(RunNotRunningException):
        failing(RunNotRunningException(), tmp_path).get_nodes()
