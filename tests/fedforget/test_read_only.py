"""Commands that only read leave every file of a state as it was, whichever release wrote it."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import delete
from sqlalchemy.exc import OperationalError

from fedforget.client import stored
from server_app.ledger import read_only
from server_app.ledger.tables import Request
from server_app.state import State, holding
from tests.stored import HERE

RELEASES = sorted(path.parent.name for path in HERE.glob("*/federation-fedwiper.zip"))


def unpacked(release, directory):
    shutil.unpack_archive(HERE / release / "federation-fedwiper.zip", directory / "stored")
    return State(directory / "stored/server")


def everything(directory):
    """A directory's time also shows a file that came and went."""
    paths = [directory, *directory.rglob("*")]
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in paths}


def rename_requester(database, name):
    database.execute("PRAGMA journal_mode=WAL")
    database.execute("UPDATE requests SET requester = ?", [name])
    database.commit()


def requesters(state):
    return {request["requester"] for request in stored.status(state, None, {})["requests"]}


@pytest.mark.parametrize("release", RELEASES)
def test_no_reading_command_changes_a_file(release, tmp_path, command):
    state = unpacked(release, tmp_path)
    root = state.directory.parent
    request = json.loads((root / "expected.json").read_text())["status"]["requests"][1]["id"]
    before = everything(root)
    for words in (
        ["check"],
        ["status"],
        ["token", "list"],
        ["receipt", request],
        ["letter", request, "--out", tmp_path / "letter.html"],
        ["report", "--out", tmp_path / "report.html"],
        ["register", "--out", tmp_path / "register.csv"],
        ["export", tmp_path / "model", "--unconfirmed"],
        ["check-export", tmp_path / "model"],
    ):
        command(*words, "--state", state.directory)
        assert everything(root) == before, words
    command("check", "--state", root / "north")
    command("check", f"state={state.directory}", f"data={tmp_path / 'none.csv'}", status=2)
    assert everything(root) == before


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("lost", ["nothing", "*-shm"])
def test_log_of_a_crash_is_read_and_left(release, lost, tmp_path, command):
    crashed = State(tmp_path / "crashed")
    with closing(sqlite3.connect((state := unpacked(release, tmp_path)).ledger)) as database:
        rename_requester(database, "in the log")
        shutil.copytree(state.directory, crashed.directory, ignore=shutil.ignore_patterns(lost))
    before = everything(crashed.directory)
    assert requesters(crashed) == {"in the log"}
    command("check", "--state", crashed.directory)
    assert everything(crashed.directory) == before


def test_running_server_of_an_earlier_release_is_read_and_not_upgraded(tmp_path):
    state = unpacked(RELEASES[0], tmp_path)
    with holding(state.server_lock), closing(sqlite3.connect(state.ledger)) as database:
        rename_requester(database, "just now")
        assert requesters(state) == {"just now"}
        assert database.execute("SELECT * FROM alembic_version").fetchall() == [("1",)]


def test_running_server_is_read_without_a_copy(clinic):
    with stored.ledger_of(clinic.state) as ledger:
        clinic.forget("subject:P1", "north")
        assert ledger.first_row("SELECT count(*) FROM requests") == (1,)


def test_copy_is_made_again_if_something_wrote_meanwhile(tmp_path, monkeypatch):
    state, copy = unpacked(RELEASES[-1], tmp_path), read_only._copy_with_log

    def overtaken(*arguments):
        copy(*arguments)
        monkeypatch.undo()
        rename_requester(database, "later")

    with closing(sqlite3.connect(state.ledger)) as database:
        rename_requester(database, "earlier")
        monkeypatch.setattr(read_only, "_copy_with_log", overtaken)
        assert requesters(state) == {"later"}


def test_writing_to_a_copy_raises(tmp_path):
    with (
        stored.ledger_of(unpacked(RELEASES[-1], tmp_path)) as ledger,
        pytest.raises(OperationalError, match="readonly"),
        ledger.write() as session,
    ):
        session.execute(delete(Request))


def test_missing_public_key_is_not_written(tmp_path, command):
    (state := unpacked(RELEASES[-1], tmp_path)).public_key.unlink()
    refusal = command("export", tmp_path / "model", "--state", state.directory, status=2)
    assert "receipts.pub is missing" in refusal.err
    assert not state.public_key.exists()


def test_token_commands_do_not_upgrade_a_state(tmp_path, command):
    (state := unpacked(RELEASES[0], tmp_path)).address.write_text("127.0.0.1:1")
    before = everything(state.directory)
    for words in (["create", "x", "--role", "auditor", "--out", tmp_path / "x"], ["revoke", "x"]):
        refusal = command("token", *words, "--state", state.directory, status=2)
        assert "earlier release" in refusal.err
    assert everything(state.directory) == before
