"""Four hospitals with real kits, and what happens at hospitals. Erasure goes on throughout."""

import csv
import re
import shlex
import shutil
import subprocess

import safetensors.torch

import fedforget
from tests.flower.deployment import deployed, pieces_of
from tests.flower.processes import COMMAND, paused, until
from tests.support import samples
from tests.support.rig import Rig
from tests.support.rig import deployed as node_configs

HEART = ("cleveland", "hungarian", "switzerland", "va")
SETTINGS = {"classes": "", "rounds": 2, "undo_hours": -1, "deleted_rows": "forget"}


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with (partial := path.with_suffix(".new")).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    partial.replace(path)


def delete(path, people):
    write_rows(path, [row for row in rows_of(path) if row["subject"] not in people])


def live_through(directory, files, method, tell=print):
    """`files` are four CSV tables with a subject column. They are changed."""
    settings = samples.QUICK | SETTINGS | {"method": method}
    with deployed(directory, files) as federation:
        federation.start_all(**settings)
        federation.trained()
        with fedforget.connect(profile=federation.kits / "operator/profile.json") as operator:
            story = _Story(federation, operator, tell)
            nightly, pausing, losing, leaving = files
            story.delete_at_night(nightly, first=10)
            story.pause_in_a_round(pausing, other=losing, others_go_on=method == "analytic")
            story.lose_state(losing)
            story.leave(leaving, other=pausing)
            story.delete_at_night(nightly, first=20)
            digest = story.purge(leaving)
            operator.retrain(wait=True)
            assert operator.status()["model"] == digest
    for party in ("server", *files):
        check = [*COMMAND, "check", "--state", federation.state(party)]
        subprocess.run(check, check=True, stdout=subprocess.DEVNULL)
    tell("Retraining gives the same model, and every party's state passes its check.")

    if method == "analytic":  # whose model does not depend on who was in which round
        for name, people in story.forgotten.items():
            delete(files[name], people)
        staying = node_configs(directory / "fresh", {name: files[name] for name in list(files)[:3]})
        fresh = Rig(directory / "fresh/server", staying, **settings)
        assert fresh.digest == digest
        fresh.close()
        tell("A new federation on files that never had those rows has the same digest.")


class _Story:
    def __init__(self, federation, operator, tell):
        self.federation, self.operator, self.tell = federation, operator, tell
        self.pieces, self.forgotten = set(), {}
        self.server = federation.state("server")
        self.remember_models()

    def remember_models(self):
        for path in self.server.glob("models/*.safetensors"):
            for tensor in safetensors.torch.load(path.read_bytes()).values():
                self.pieces.update(pieces_of(tensor)[:5])

    def people(self, name, first, count):
        everyone = dict.fromkeys(row["subject"] for row in rows_of(self.federation.files[name]))
        return list(everyone)[first : first + count]

    def ask(self, name, people):
        self.forgotten.setdefault(name, []).extend(people)
        return self.federation.ask(name, "forget", f"subject:{','.join(people)}")["id"]

    def until_status(self, request, status):
        until(lambda: self.operator.status(request)["status"] == status, seconds=400, pause=1)
        return self.operator.status(request)

    def served(self, request):
        self.until_status(request, "done")
        until(lambda: self.operator.status()["phase"] == "idle", pause=1)
        document = self.operator.status(request)
        assert document["guarantee"] == "exact"
        fedforget.verify(
            self.operator.receipt(request), self.federation.kits / "operator/receipts.pub"
        )
        self.remember_models()
        return document

    def paste(self, text):
        """Run the advised command through a shell, as it is printed."""
        (line,) = re.findall(r": fedforget ((?:forget|write-off) .*)", text)
        self.tell(f"  $ fedforget {line}")
        subprocess.run(f"{shlex.join(COMMAND)} {line}", shell=True, check=True, capture_output=True)

    def delete_at_night(self, name, first):
        earlier = len(self.operator.status()["requests"])
        delete(self.federation.files[name], self.people(name, first, 8))
        (request,) = until(lambda: self.operator.status()["requests"][earlier:], pause=1)
        request = self.served(request["id"])
        assert (request["requester"], request["client"]) == ("deleted-rows", name)
        self.tell(
            f"{name} deleted 8 people at night, and {request['samples']} rows left the model."
        )

    def pause_in_a_round(self, name, other, others_go_on):
        processes = [self.federation.process(name, part) for part in ("executor", "supernode")]
        job = self.operator.train(2)["id"]
        until(lambda: self.operator.status(job)["status"] != "queued")
        with paused(processes):
            own, others = (self.ask(site, self.people(site, 0, 3)) for site in (name, other))
            assert name in self.until_status(job, "done")["left_out"]
            assert self.until_status(own, "waiting")["waiting_for"] == [name]
            self.served(others) if others_go_on else self.until_status(others, "waiting")
        for request in (own, others):
            self.served(request)
        self.tell(
            f"{name} was paused in a round. The training ended, and its request waited for it."
        )

    def lose_state(self, name):
        federation, people = self.federation, self.people(name, 5, 3)
        federation.stop(name)
        shutil.rmtree(federation.state(name))
        delete(federation.files[name], people)
        federation.start(name)
        request = self.ask(name, people)
        until(lambda: "deleted:all" in (self.operator.status(request)["error"] or ""), pause=1)
        until(lambda: "deleted:all" in federation.log(name))
        self.tell(f"{name} lost its state. Its request waits, and its own log says what to do:")
        self.paste(federation.log(name))
        assert "was lost" in self.served(request)["unconfirmed"][0]

    def leave(self, name, other):
        self.federation.stop(name)
        request = self.operator.forget("class:yes", at=name)["id"]
        self.tell(f"{name} left for good. A request that needs it says what to do:")
        self.paste(self.until_status(request, "waiting")["error"])
        self.served(request)
        self.served(self.ask(other, self.people(other, 30, 2)))

    def purge(self, left):
        self.operator.purge()
        pending = [r for r in self.operator.status()["requests"] if r["purge_pending"]]
        assert {(r["client"], *r["purge_pending"]) for r in pending} == {(left, left)}
        self.paste(pending[0]["advice"])
        status = self.operator.status()
        assert all(r["erased"] == (r["client"] != left) for r in status["requests"])
        assert not any(r["purge_pending"] for r in status["requests"])

        current = samples.bytes_under(self.server / "models")
        earlier = [piece for piece in self.pieces if piece not in current]
        everything = samples.bytes_under(self.server)
        assert len(earlier) > 20
        assert not any(piece in everything for piece in earlier)
        self.tell(
            f"After the purge, none of {len(earlier)} pieces of earlier models is on the server."
        )
        return status["model"]
