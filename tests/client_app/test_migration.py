"""A site's state of an earlier format becomes the present one, whatever interrupts that."""

import json
import shutil

import pytest

from client_app.state import migration
from client_app.state.database import SiteDatabase
from tests.stored import HERE, federation
from tests.support import samples
from tests.support.ordinary_life import at_site

ARCHIVES = [HERE / f"{release}/federation-analytic.zip" for release in ("0.1.0", "0.2.0")]
PRESENT = {"base", "lock", "models", "node.json", "sent.jsonl", "site.db", "site.db-journal"}


def forgets_again(directory):
    """The rows that a request finds at north, whose first person was purged before."""
    rig = federation(directory)
    found = [rig.forget(f"subject:north-person-{n}", "north")["samples"] for n in (1, 3)]
    assert rig.purge()["status"] == "done"
    assert rig.status()["client_problems"] == {}
    rig.close()
    assert {path.name for path in (directory / "north").iterdir()} <= PRESENT | {"warnings.txt"}
    return found[0] == 0 < found[1]


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.parent.name)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def test_facts_and_lists_move_into_the_database(stored, monkeypatch):
    north = stored / "north"
    earlier = json.loads((north / "node.json").read_text())
    lists = [name for name in ("forgotten.jsonl", "recovery.jsonl") if (north / name).exists()]
    lines = [line for name in lists for line in (north / name).read_text().splitlines()]
    assert bool(lines) == (earlier["format"] > 1)
    # The server would send what is missing, so the database is read before it can.
    migrated, remove_leftovers = {}, migration.remove_leftovers

    def looking_first(state):
        if state == north and not migrated:
            migrated["facts"] = dict(at_site(north, "SELECT name, value FROM facts"))
            migrated["changes"] = at_site(north, "SELECT change FROM changes")
        remove_leftovers(state)

    monkeypatch.setattr(migration, "remove_leftovers", looking_first)
    federation(stored).close()
    assert json.loads(migrated["facts"]["federation"]) == earlier["federation"]
    digests = sorted(json.loads(change)["digest"] for (change,) in migrated["changes"])
    assert digests == sorted(json.loads(line)["digest"] for line in lines)
    assert forgets_again(stored)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (migration, "_upgrade_manifest"),
        (SiteDatabase, "update"),
        (migration, "write_file"),
        (migration, "remove_leftovers"),
    ],
)
def test_migration_that_is_cut_short_is_finished_later(owner, name, stored, monkeypatch):
    real, calls = getattr(owner, name), []

    def failing_at_first(*arguments, **named):
        calls.append(name)
        if len(calls) <= 3:  # once at each site
            raise OSError("the power has failed")
        return real(*arguments, **named)

    monkeypatch.setattr(owner, name, failing_at_first)
    federation(stored).close()
    assert calls
    monkeypatch.undo()
    assert forgets_again(stored)


def test_earlier_backup_may_be_copied_over_a_migrated_state(stored):
    backup = shutil.copytree(stored / "north", stored / "backup")
    federation(stored).close()
    shutil.copytree(backup, stored / "north", dirs_exist_ok=True)
    assert forgets_again(stored)


def test_state_of_another_site_is_left_as_it_is(stored):
    shutil.rmtree(stored / "north")
    shutil.copytree(stored / "south", stored / "north")
    before = samples.bytes_under(stored / "north")
    rig = federation(stored)
    assert "belongs to client south" in rig.status()["refused_nodes"][0]
    rig.close()
    assert samples.bytes_under(stored / "north") == before
