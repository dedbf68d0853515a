"""Random histories of a federation that adds, trains and retires models.

Each model is held to a federation that has only that one, and each statement to the disks.
"""

import json
import os
import random
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from fedforget import verify
from tests.histories.disks import content_under
from tests.histories.machine import Killed, tally
from tests.server_app.models.consortium import FIRST, SITES, letter_of, rows_of
from tests.support.files import as_csv, write
from tests.support.rig import OPERATOR, Rig, deployed
from unlearning.errors import FedforgetError
from unlearning.protocol.targets import Target

LENGTH = 24
RECIPES = [
    {"analytic__width": 80},
    {"method": "fedwiper", "rounds": 1, "fedwiper__shards": 2},
    {"method": "retrain", "rounds": 1, "local_epochs": 1},
    {"method": "fused", "rounds": 1, "local_epochs": 1, "fused__rounds": 1, "max_drop": 100},
]
STEPS = {"add": 4, "train": 2, "retire": 2, "person": 6, "site": 0.5, "undo": 2, "purge": 4}
STEPS |= {"lookup": 2, "leave": 2, "mend": 2, "crash": 3, "back_up": 2, "restore": 1.5}
OPEN = ("queued", "waiting", "running")


def is_learnt(person):
    return int(person[1:]) < 150 and int(person[1:]) % 50 < 40


class ModelHistory:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.recipes = {"default": {}}
        self.inherited = {"default": set()}  # by model: the people and sites from before it
        self.asked = {}  # by request: a person or a site
        self.lookups = {}  # by case that is not answered yet: a person
        self.lacked = {}  # by model and digest: the people and sites that it did not hold
        self.fresh_digests, self.log = {}, []
        self.fuse = self.passed = 0
        self.has_backup = False

    def run(self, length=LENGTH):
        memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        self.directory = Path(tempfile.mkdtemp(prefix="history-", dir=memory))
        self.rig = self.federation(self.directory / "own", (), FIRST | {"quorum": 1})
        self.rig.grid.tamper = self.burn_fuse
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(time, "time", lambda real=time.time: real() + self.passed)
                chosen = self.chance.choices([*STEPS], STEPS.values(), k=length)
                for step in ("add", *chosen, "mend", "purge"):
                    self.log.append(step)
                    getattr(self, step)()
                    self.work()
                assert not self.rig.status()["not_erased"], self.rig.status()["requests"]
                assert not self.lookups
                tally["histories of several models"] += 1
        except BaseException as error:
            error.add_note("\n".join(["The history of several models:", *self.log]))
            raise
        finally:
            self.rig.close()
            shutil.rmtree(self.directory)

    def federation(self, directory, without, settings):
        sites = (site for site in SITES if site not in without)
        files = {s: write(directory / f"{s}.csv", as_csv(rows_of(s, without))) for s in sites}
        return Rig(directory / "server", deployed(directory, files), **settings)

    # The steps.

    def add(self):
        if len(self.live) < 4:
            self.mend()
            self.work()
            name, recipe = f"m{len(self.recipes)}", self.chance.choice(RECIPES)
            standing = (r for r in self.requests if r["status"] not in ("cancelled", "undone"))
            self.inherited[name] = {self.asked[request["id"]] for request in standing}
            self.recipes[name] = recipe
            self.log[-1] += f" {name} {recipe}"
            fuse, self.fuse = self.fuse, 0
            self.rig.add_model(name, train=False, **recipe)
            self.fuse = fuse

    def train(self):
        if self.live:
            self.mend()
            self.work()
            self.rig.api.train(OPERATOR, 1, model=self.chance.choice(self.live))

    def retire(self):
        if len(self.live) > 1:
            name = self.chance.choice(self.live)
            self.log[-1] += f" {name}"
            self.rig.api.retire_model(OPERATOR, name)

    def anyone(self):
        site = self.chance.choice([*SITES])
        return f"P{SITES[site] // 2 + self.chance.choice([0, 1, 2, 3, 45, 999])}", site

    def person(self):
        person, site = self.anyone()
        self.asked[name := self.rig.submit(f"subject:{person}", site)] = person
        self.log[-1] += f" {person} {name}"

    def site(self):
        self.asked[self.rig.submit("client:west")] = "west"

    def undo(self):
        if self.requests:
            self.mend()
            self.work()
            name = self.chance.choice(self.requests[-3:])["id"]
            with suppress(FedforgetError):
                self.rig.api.cases.withdraw(OPERATOR, name)
                self.log[-1] += f" {name}"

    def purge(self):
        self.rig.api.purge(OPERATOR)

    def lookup(self):
        person, site = self.anyone()
        self.lookups[self.rig.api.lookup(OPERATOR, Target("subject", (person,), site))["id"]] = (
            person
        )

    def leave(self):
        self.rig.grid.offline = {self.chance.choice([*SITES])}

    def mend(self):
        self.rig.grid.offline = set()

    def crash(self):
        self.fuse = self.chance.randint(1, 25)

    def back_up(self):
        self.mend()
        self.work()
        self.rig.close()
        shutil.rmtree(self.directory / "backup", ignore_errors=True)
        shutil.copytree(self.rig.directory, self.directory / "backup")
        self.has_backup = True
        self.reopen()

    def restore(self):
        if not self.has_backup:
            return
        self.mend()
        self.work()
        served = {r["id"] for r in self.requests if r["status"] == "done"}
        self.rig.close()
        shutil.rmtree(self.rig.directory)
        shutil.copytree(self.directory / "backup", self.rig.directory)
        self.reopen()
        self.work()
        assert served <= {r["id"] for r in self.requests if r["status"] in ("done", "nothing-held")}
        tally["restores of several models"] += 1

    # Running the server.

    def burn_fuse(self, client, order, reply):
        if self.fuse and order.step not in ("ping", "hello", "data"):
            self.fuse -= 1
            if not self.fuse:
                tally["crashes with several models"] += 1
                raise Killed

    def reopen(self):
        fuse, self.fuse = self.fuse, 0
        self.rig.open()
        self.fuse = fuse

    def work(self):
        self.passed += 31
        for _ in range(100):
            try:
                is_busy = self.rig.loop.step()
            except Killed:
                self.reopen()
                continue
            self.check()
            if not is_busy:
                return
        raise AssertionError("the server never comes to rest")

    # What must hold.

    @property
    def live(self):
        return self.rig.status()["models"]

    @property
    def requests(self):
        return [r for r in self.rig.status()["requests"] if r["id"] in self.asked]

    def stored(self, query):
        with closing(sqlite3.connect(self.rig.state.ledger)) as database:
            return database.execute(query).fetchall()

    def fresh(self, model, without, rounds):
        recipe = self.recipes[model]
        if (key := (str(recipe), frozenset(without), rounds)) not in self.fresh_digests:
            directory = self.directory / f"fresh-{len(self.fresh_digests)}"
            own = FIRST | ({"analytic__width": ""} | recipe if recipe else {})
            rig = self.federation(directory, without, own)
            while rig.server.model.current().rounds < rounds:
                rig.train()
            self.fresh_digests[key] = rig.digest
            rig.close()
            shutil.rmtree(directory)
        return self.fresh_digests[key]

    def check(self):
        requests = self.requests
        for model in self.live:
            self.check_model(model, [r.get("models", {"default": r}).get(model) for r in requests])
        owed = [r for r in requests if r["status"] in ("done", *OPEN) and not r["erased"]]
        counted = [c for c in self.rig.cases("not-erased") if c in self.asked]
        assert {r["case"] for r in owed} >= {*counted}
        for request in requests:
            self.check_case(request)
        for name in list(self.lookups):
            self.check_lookup(name)

    def check_model(self, model, parts):
        status = self.rig.api.status(OPERATOR, model=model)
        done = [part for part in parts if part and part["status"] == "done"]
        if status["catching_up"] or not status["model"]:
            return
        exact = {self.asked[part["id"]] for part in done if part["guarantee"] == "exact"}
        lacking = self.inherited[model] | exact
        self.lacked[model, status["model"]] = (
            self.lacked.get((model, status["model"]), set()) | lacking
        )
        if all(part["guarantee"] == "exact" for part in done):
            ((history,),) = self.stored(f"SELECT history FROM models WHERE name = '{model}'")
            rounds = len(json.loads(history)) if "method" in self.recipes[model] else 1
            assert status["model"] == self.fresh(model, lacking, rounds), model
            tally["digests compared among several models"] += 1

    def check_case(self, request):
        case, who = self.rig.case(request), self.asked[request["id"]]
        assert ("been erased from" in letter_of(self.rig, case)[:60]) == (case["state"] == "erased")
        if request["status"] == "done":
            receipt = self.rig.api.receipt(OPERATOR, request["id"])
            said = verify(receipt, self.rig.state.public_key)
            assert said.get("erased", request["erased"]) == request["erased"]
        if not (request["erased"] or case["state"] == "erased"):
            return
        tally["erasures checked in several models"] += 1
        is_trained_on = who in SITES or is_learnt(who)
        for model, digest in self.stored("SELECT model_name, digest FROM versions"):
            lacked = self.lacked.get((model, digest), set())
            is_gone = who in lacked or ("west" in lacked and request["client"] == "west")
            assert is_gone or not is_trained_on, f"a version of {model} has {who}"
        for node in self.rig.grid.nodes.values():
            if node["client-id"] == request["client"] and node["client-id"] not in str(
                request["unconfirmed"]
            ):
                kept = content_under(Path(node["state"], "models"))
                assert request["target"][-32:].encode() not in kept or who in SITES

    def check_lookup(self, name):
        with suppress(FedforgetError):  # a restore may have lost it
            if (case := self.rig.case(name))["state"] != "answered":
                return
            for found in (one for one in case["models"] if not one["retired"]):
                self.check_answer(found, self.lookups[name])
        del self.lookups[name]

    def check_answer(self, found, person):
        """A request that was served after the answer was given leaves that open."""
        model = found["model_name"]
        names = {person, "west"} if int(person[1:]) >= 100 else {person}
        has_asked = any(self.asked[request["id"]] in names for request in self.requests)
        if not is_learnt(person) or names & self.inherited[model]:
            assert found["samples"] == 0
        elif not has_asked:
            assert (found["samples"], found["earlier"] and found["earlier"]["surely"]) in (
                (2, None),
                (2, False),
            )
        tally["lookups checked"] += 1
