"""A purge while a real node is paused, and messages with a model wait for it."""

import sqlite3
from contextlib import closing

import pytest

from tests.flower.deployment import deployed
from tests.flower.processes import paused, until
from tests.support import samples

pytestmark = pytest.mark.slow


def pieces_of_arrays_in(database):
    with closing(sqlite3.connect(database)) as connection:
        chunks = connection.execute("SELECT content FROM objects WHERE length(content) > 8000")
        chunks = [chunk for (chunk,) in chunks if b'"protocol":' not in chunk]  # no header
    pieces = (chunk[at : at + 256] for chunk in chunks for at in range(1000, len(chunk), 4000))
    return [piece for piece in pieces if len(set(piece)) > 20]


def has_messages(database):
    with closing(sqlite3.connect(database)) as connection:
        return bool(connection.execute("SELECT 1 FROM message_ins").fetchone())


# With only its executor paused, a node takes one message, and answers that after the purge.
# A SuperNode that is paused alone would be restarted, once its executor has given up on it.
@pytest.mark.parametrize("parts", [["executor", "supernode"], ["executor"]], ids="+".join)
def test_no_byte_stays_for_a_paused_node_and_it_recovers(parts, tmp_path, sites):
    with deployed(tmp_path, {name: sites[name] for name in ("north", "south")}) as federation:
        link = federation.state("server") / "superlink"

        def found():
            everything = samples.bytes_under(link)
            return any(piece in everything for piece in pieces)

        def pending():
            return federation.ask("operator", "status", request["id"])["purge_pending"]

        federation.start_all(quorum=0.5, reply_seconds=20, audits="none", method="finetune")
        federation.trained()
        request = federation.ask("north", "forget", "subject:person-3", "--wait")
        # A pause in the middle of a reply would stall the server until it had given up on the node.
        log = federation.state("south") / "sent.jsonl"
        until(lambda: '"remember"' in log.read_text().rpartition('"inspect"')[2])
        until(lambda: not has_messages(link / "state.db"))
        with paused([federation.process("south", part) for part in parts]):
            federation.ask("operator", "train", "--rounds", "2", "--wait")
            pieces = pieces_of_arrays_in(link / "state.db")
            assert found()
            federation.ask("operator", "purge")
            assert pending() == ["south"]
            assert not found()
        # The node will get the current model, which has some weights that training did not change.
        current = samples.bytes_under(federation.state("server") / "models")
        pieces = [piece for piece in pieces if piece not in current]
        assert pieces
        until(lambda: not pending(), pause=2)
        assert not found()
        assert not pieces_of_arrays_in(link / "state.db")
        assert federation.ask("operator", "status")["online"] == ["north", "south"]
