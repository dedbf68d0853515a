"""What operators and sites do, for tests on the rig."""

import re
import shlex
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from strategies import codec
from tests.support import samples, surface
from tests.support.rig import OPERATOR, sent

STARTS = {"north": 0, "south": 192, "west": 384}


def own_rows(name):
    return samples.rows(STARTS[name], STARTS[name] + 192)


def delete(sites, name, *people):
    gone = [f"person-{number}" for number in people]
    samples.write(sites[name], [row for row in own_rows(name) if row["subject"] not in gone])


def state_of(rig, name):
    (config,) = (one for one in rig.grid.nodes.values() if one["client-id"] == name)
    return Path(config["state"])


def later(rig, monkeypatch, seconds=31):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)
    rig.drain()


def follow(rig, text):
    """Run the one `forget` command in a message, as the command line would read it."""
    (line,) = re.findall(r": fedforget forget (.*)", text)
    given = dict(surface.commands())["forget"].make_context("forget", shlex.split(line)).params
    return rig.forget(given["target"], given["at"], method=given["method"] or "")


def entries_of(rig, request):
    entries = rig.api.receipt(OPERATOR, request["id"])["entries"]
    return [entry["content"] for entry in entries if "content" in entry]


def altering(name, change):
    """A `tamper` that changes one client's tensors."""

    def tamper(client, order, reply):
        for group, declared in order.expects.items() if client == name else ():
            if declared.kind in ("adapter", "task-vector", "gradient") and sent(reply, group):
                tensors = {
                    k: v if k == "@count" else change(v) for k, v in sent(reply, group).items()
                }
                codec.attach(reply.content, {group: codec.encode_group(group, tensors, declared)})

    return tamper


def at_site(state, statement, *values):
    """Run a statement on a site's database, as a fault or an engineer might."""
    with closing(sqlite3.connect(state / "site.db")) as database, database:
        return database.execute(statement, values).fetchall()
