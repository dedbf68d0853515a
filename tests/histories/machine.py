"""The steps of a history, and what must hold after each of them."""

import functools
import itertools
import os
import re
import shlex
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from client_app import base
from fedforget import verify
from server_app.ledger import lookup
from tests import surface
from tests.histories.oracle import Oracle, Removal
from tests.histories.sites import CLASSES, LATE, MODEL, PEOPLE, Site
from tests.rig import OPERATOR, Rig, sent
from unlearning.data import sources
from unlearning.methods.fedwiper import client_shard
from unlearning.targets import Target, parse_target

METHODS = ("analytic", "fedwiper", "retrain", "fused")
NAMES = ("north", "south", "west", "east")  # the last may join
STEPS = 30
OPEN = ("queued", "waiting", "running")
RECIPE = {"model": MODEL, "image-size": 4, "classes": ",".join(CLASSES), "rounds": 1, "lr": 0.05}
RECIPE |= {"fedwiper.shards": 2, "fedwiper.head-start": "zero", "reply-seconds": 5}
RUNNING = {"max-drop": 100, "fused.rounds": 1, "fused.score-steps": 1, "max-deleted-share": 0.4}
RUNNING |= {"wait-hours": 1000, "undo-hours": -1, "quorum": 0.1, "batch-hours": 0}
FORGET = dict(surface.commands())["forget"]
tally = Counter()  # what the histories have come across

sites, numbers = st.integers(0, len(NAMES) - 1), st.integers(0, 50)
people = st.integers(0, PEOPLE - 1)


def with_settings(histories, **more):
    return settings(
        max_examples=histories,
        stateful_step_count=STEPS + 1,  # initialising counts as one
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        **more,
    )


def shard_of(site):
    return client_shard(site, seed=0, shards=RECIPE["fedwiper.shards"])


class Killed(BaseException):
    """No handler of the server's catches it."""


def step(**arguments):
    """A rule after which the server works until it rests, and everything is checked."""

    def decorate(act):
        @functools.wraps(act)
        def acted(self, **given):
            act(self, **given)
            self.steps += 1
            retried = self.steps % 3 == 0  # otherwise its timers have not yet run out
            self.work(seconds=31 if retried else 1)
            if retried:
                self.check_waiting()

        return rule(**arguments)(acted)

    return decorate


class History(RuleBasedStateMachine):
    methods = METHODS
    founders, staying = NAMES[:3], NAMES[:1]  # the latter never leave

    def __init__(self):
        super().__init__()
        memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # it syncs at no cost
        self.directory = Path(tempfile.mkdtemp(prefix="history-", dir=memory))
        self.patch, self.passed, self.steps, self.rig = pytest.MonkeyPatch(), 0.0, 0, None
        self.asked, self.held, self.fuse, self.counts = {}, {}, None, {}
        for name in ("time", "monotonic"):
            self.patch.setattr(time, name, functools.partial(self.clock, getattr(time, name)))
        self.patch.setattr(time, "sleep", self.sleep)
        # A process has one site, and keeps one of each of these. Here it has eight.
        self.patch.setattr(sources, "_KEPT_READINGS", 16)
        for module, name in ((base, "_form"), (sources, "_listed")):
            wider = functools.lru_cache(16)(getattr(module, name).__wrapped__)
            self.patch.setattr(module, name, wider)

    def clock(self, real):
        return real() + self.passed

    def sleep(self, seconds):
        self.passed += seconds

    @initialize(
        data=st.data(), forgets=st.booleans(), shard_by=st.sampled_from(["sample", "client"])
    )
    def found(self, data, forgets, shard_by):
        self.method, self.forgets = data.draw(st.sampled_from(self.methods)), forgets
        self.shard_by = shard_by
        recipe, self.sites = self.recipe(), {}
        self.oracle = Oracle(
            self.directory / "fresh", self.method, recipe, {*NAMES, *self.founders}
        )
        given = recipe | RUNNING | {"deleted-rows": "forget" if forgets else "wait"}
        self.rig = Rig(self.directory / "server", [], start=False, method=self.method, **given)
        for node, name in enumerate(self.founders, 10):
            self.admit(node, Site(self.directory, name))
        self.rig.grid.tamper = self.watch
        self.rig.open()
        self.work()
        for site in self.sites.values():
            site.back_up()

    def recipe(self):
        return RECIPE | {"fedwiper.shard-by": self.shard_by}

    def admit(self, node, site):
        self.sites[site.name], self.rig.grid.nodes[node] = site, site.config

    def may_undo(self):
        return True

    def teardown(self):
        try:
            if self.steps == STEPS:
                self.finish()
        finally:
            self.patch.undo()
            if self.rig:
                self.rig.close()
            shutil.rmtree(self.directory)

    def finish(self):
        self.settle()
        if any(r["guarantee"] not in (None, "exact") for r in self.requests()):
            self.rig.api.retrain(OPERATOR)
            self.settle()
        self.rig.api.purge(OPERATOR)
        self.settle()
        for request in (one for one in self.requests() if one["status"] == "done"):
            events = verify(
                self.rig.api.receipt(OPERATOR, request["id"]), self.rig.state.public_key
            )
            assert [e for e in events["events"] if "guarantee" in e][-1]["guarantee"] == "exact"
            assert request["erased"] or any(site.left for site in self.sites.values())
            assert request["purged_at"]
            assert not request["purge_pending"]
        tally[f"histories of {self.method}"] += 1

    # What people ask for.

    @step(site=sites, person=st.integers(0, PEOPLE), retrain=st.sampled_from([False, False, True]))
    def forget_subject(self, site, person, retrain):
        site = self.site(site)
        self.submit(Target("subject", (site.person(person),), site.name), retrain)

    @step(person=people)
    def forget_one_subject_at_each_site(self, person):
        """As from a sheet. They make one batch, which a troubled site must not hold up."""
        for site in self.sites.values():
            self.submit(Target("subject", (site.person(person),), site.name))

    @step(site=sites, number=numbers, kind=st.sampled_from(["samples"] * 3 + ["class", "anywhere"]))
    def forget_rows(self, site, number, kind):
        site = self.site(site)
        if kind == "samples":
            self.submit(Target(kind, (f"{site.name}-{number % site.added}",), site.name))
        else:
            self.submit(
                Target("class", (CLASSES[number % 3],), site.name if kind == "class" else None)
            )

    @step(number=numbers)
    def undo(self, number):
        undoable = [r for r in self.requests() if r["status"] == "done" and not r["purged_at"]]
        if undoable and self.may_undo():
            self.rig.api.undo(OPERATOR, undoable[number % len(undoable)]["id"])

    @step(job=st.sampled_from(["purge", "purge", "retrain"]))
    def purge_or_retrain(self, job):
        getattr(self.rig.api, job)(OPERATOR)

    @step(site=sites, added=st.integers(0, 3), rounds=st.sampled_from([1, 1, 1, 2]))
    def add_rows_and_train(self, site, added, rounds):
        self.site(site).add(added)
        self.rig.api.train(OPERATOR, rounds)

    @step(site=st.integers(0, 2), added=st.integers(1, 2), ask=st.sampled_from([True, True, False]))
    def add_class(self, site, added, ask):
        self.site(site).add(added, LATE)
        if ask:
            self.rig.api.purge(OPERATOR)
            self.rig.api.train(OPERATOR, 1, [LATE])

    @step(after=st.integers(0, 12))
    def restart(self, after):
        """At once, or by a crash after so many more messages."""
        self.fuse = after or None
        if not after:
            self.rig.open()

    @step()
    def follow_advice(self):
        self.settle()

    # What happens at the sites.

    @step(
        site=sites, number=numbers, how=st.sampled_from(["label", "picture", "subject", "delete"])
    )
    def change_row(self, site, number, how):
        site = self.site(site)
        for row in site.pick(number):
            site.change(go=[row]) if how == "delete" else site.edit(row, how)

    @step(
        site=sites,
        who=st.sets(people, min_size=1, max_size=2),
        files=st.booleans(),
        ask=st.booleans(),
    )
    def delete_people(self, site, who, files, ask):
        """Their lines, or only their image files."""
        site = self.site(site)
        site.lose_images(site.rows_of(*who)) if files else site.change(go=site.rows_of(*who))
        for person in sorted(who) if ask else ():
            self.submit(Target("subject", (site.person(person),), site.name))

    @step(site=sites, how=st.sampled_from(["add", "put back", "unmount"]))
    def change_disk(self, site, how):
        site = self.site(site)
        if how == "unmount":
            site.mount(not site.mounted)
        else:
            site.add(1) if how == "add" else site.put_back()

    @step(
        site=sites,
        how=st.sampled_from(["lose", "restore", "back up", "truncate", "zero"]),
        number=numbers,
        person=st.none() | people,
    )
    def change_state(self, site, how, number, person):
        """Before that, the site may delete a person's training rows. They ask afterwards."""
        site = self.site(site)
        site.change(go=site.rows_of(person))
        if how == "back up":
            site.back_up()
        elif how in ("lose", "restore"):
            site.lose_state(restore=how == "restore")
        else:
            site.damage(number, truncate=how == "truncate")
        if person is not None:
            self.submit(Target("subject", (site.person(person),), site.name))

    @step(site=sites, how=st.sampled_from(["silent", "offline", "back", "join", "leave", "forget"]))
    def change_presence(self, site, how):
        site, grid = self.site(site), self.rig.grid
        if how == "join" and NAMES[-1] not in self.sites:
            self.admit(2, Site(self.directory, NAMES[-1]))
        elif how == "back":
            self.bring_back()
        elif how in ("silent", "offline"):
            getattr(grid, how).add(site.name)
        elif how == "leave" and site.name not in self.staying:
            site.left = True
            grid.offline.add(site.name)
        elif how == "forget" and site.name not in self.staying:
            self.submit(Target("client", (site.name,)))

    # Running the server.

    def site(self, number):
        return list(self.sites.values())[number % len(self.sites)]

    def requests(self):
        return self.status["requests"]

    def submit(self, target, retrain=False):
        method = "retrain" if retrain else ""
        name = self.rig.api.forget(OPERATOR, target, method)["id"]
        self.asked[name] = Removal(target.kind, target.values[0], target.at)

    def bring_back(self):
        """The rig loses a silent site's handshake, as only a node that reconnects would."""
        federation = self.rig.server.federation
        self.rig.grid.offline |= self.rig.grid.silent - federation.clients.online.keys()
        federation.refresh()
        self.rig.grid.silent.clear()
        self.rig.grid.offline = {name for name, site in self.sites.items() if site.left}

    def watch(self, client, order, reply):
        if order.rows == "new":
            groups = (sent(reply, name) for name in order.expects if name not in ("loss", "curve"))
            counts = [int(group["@count"]) for group in groups if group]
            self.counts[client, order.round] = sum(counts)
        self.burn_fuse(order)

    def burn_fuse(self, order):
        if self.fuse and order.step not in ("ping", "hello", "data"):
            self.fuse -= 1
            if not self.fuse:
                tally["crashes"] += 1
                raise Killed

    def work(self, seconds=31):
        self.passed += seconds
        self.rig.grid.log.clear()
        for jobs in itertools.count():
            assert jobs < 60, "the server never comes to rest"
            try:
                busy = self.rig.loop.step()
            except Killed:
                busy = bool(self.rig.open())
            if busy or not jobs:
                self.check_truth()
            if not busy:
                return

    def settle(self):
        """Do as the messages say, with each command as it is printed. All work must then end."""
        self.bring_back()
        for site in self.sites.values():
            site.mounted or site.mount(True)
        self.work()
        for _ in range(8):
            stuck = [
                one for one in (*self.requests(), *self.status["jobs"]) if one["status"] in OPEN
            ]
            texts = [one["error"] or "" for one in stuck]
            texts += [r["advice"] or "" for r in self.requests() if r["purge_pending"]]
            advised = re.findall(r": fedforget ((?:forget|write-off) .*)", "\n".join(texts))
            if not advised:
                break
            for line in dict.fromkeys(advised):
                self.run_command(*shlex.split(line))
            self.work()
        assert not stuck, stuck

    def run_command(self, command, *words):
        if command == "write-off":
            assert self.sites[words[0]].left
            self.rig.api.write_off(OPERATOR, *words)
            tally["advice: write-off"] += 1
            return
        given = FORGET.make_context(command, list(words)).params
        target = parse_target(given["target"], given["at"])
        (value,) = target.values
        # It removes no more than it must.
        if target.kind == "client":
            assert self.sites[value].left
        elif value == "all":
            assert self.sites[target.at].tampered
        else:
            assert int(value) == len(self.missing(self.sites[target.at]))
        tally[f"advice: {target.kind}{':all' * (value == 'all')}"] += 1
        self.submit(target, retrain=given["method"] == "retrain")

    # What must hold.

    def missing(self, site, for_replay=False):
        last_only = self.method == "analytic" and (for_replay or not self.forgets)
        return self.oracle.trained(site.name, last_only) - site.rows

    def check_truth(self):
        self.status = self.rig.status()
        classes = tuple(self.status["classes"])
        assert classes in (CLASSES, tuple(sorted((*CLASSES, LATE))))
        for site in self.sites.values():
            site.classes = classes
        with self.rig.ledger.read() as session:
            history = lookup.facts(session).history
            stored = {version.digest for version in lookup.versions(session)}
        for present in history[len(self.oracle.rounds) :]:
            self.note_round(present)
        done = {r["id"]: r for r in self.requests() if r["status"] == "done"}
        self.note_requests(done)
        if not history:
            return
        oracle, exact = self.oracle, {name for name, r in done.items() if r["guarantee"] == "exact"}
        removers = oracle.first_removers()
        if exact == done.keys():
            self.check_model(classes)
            tally["digests compared"] += 1
            tally["digests compared after a new class"] += LATE in classes
        held = {use for use in oracle.uses() if removers.get(use) not in exact}
        self.held[self.status["model"]] = held
        for name in exact:
            own = oracle.named_by(oracle.removals[name])
            assert not own & held, done[name]
            if done[name]["erased"] and self.method != "analytic":  # whose digest outlasts a row
                assert not any(own & self.held.get(digest, set()) for digest in stored)

    def check_model(self, classes):
        assert self.status["model"] == self.oracle.digest(classes)

    def note_round(self, present):
        oracle, number = self.oracle, len(self.oracle.rounds) + 1
        gone = {one.value for one in oracle.removals.values() if one.kind == "client"}
        assert {n for n, site in self.sites.items() if not self.is_troubled(site)} - gone <= {
            *present
        }
        oracle.add_round([self.sites[name] for name in present])
        for name, rows in oracle.rounds[-1].items():  # no forgotten row returns
            retained = sum(not oracle.is_forgotten(row, number) for row in rows)
            assert self.counts[name, number] in (retained, None)
        tally["rounds"] += 1

    def note_requests(self, done):
        oracle = self.oracle
        for name in oracle.removals.keys() - done.keys():
            del oracle.removals[name]
            tally["undone"] += 1
        new = {name: request for name, request in done.items() if name not in oracle.removals}
        removals = {
            n: self.asked.get(n) or Removal("deleted", "auto", new[n]["client"]) for n in new
        }
        for name, removal in removals.items():
            if removal.kind == "deleted":
                site = self.sites[removal.at]
                if new[name].get("rebuilt"):
                    assert site.tampered
                    assert new[name]["unconfirmed"]
                    oracle.rebuild(site)
                else:
                    removal.rows, removal.until = self.missing(site), len(oracle.rounds)
                    share = len(removal.rows) / len(oracle.trained(site.name))
                    assert removal.value != "auto" or share <= RUNNING["max-deleted-share"]
            tally[f"done: {removal.kind}, {new[name]['guarantee']}"] += 1
        oracle.removals |= removals
        for request in self.requests():
            if request["status"] == "failed" and (removal := self.asked.pop(request["id"], None)):
                # Only a request that names nothing in the model may fail.
                uses = oracle.named_by(removal)
                assert all(oracle.is_forgotten(*use) for use in uses), request
                assert re.search("matches no data|still holds every|as a whole", request["error"])

    def is_troubled(self, site):
        grid = self.rig.grid
        away = site.name in grid.offline | grid.silent
        return away or site.tampered or not site.mounted or bool(self.missing(site))

    def needed_for(self, request):
        """The sites that may have to work for a request about one site's rows."""
        own, removal = request["client"], self.asked.get(request["id"])
        if request["method"] == "analytic":
            return {own}
        replays_all = removal is None or removal.value == "all"
        if request["method"] == "fedwiper" and self.shard_by == "client" and not replays_all:
            return {name for name in self.sites if shard_of(name) == shard_of(own)}
        return set(self.sites)

    def check_waiting(self):
        """A request waits only for a site that it needs, and that is really in the way."""
        waiting = [request for request in self.requests() if request["status"] in OPEN]
        for request in waiting:
            tally["waiting after a step"] += 1
            assert request["status"] == "waiting"
            assert request["waiting_for"]
            if request["client"]:
                assert set(request["waiting_for"]) <= self.needed_for(request), request
            for site in map(self.sites.get, request["waiting_for"]):
                assert self.is_troubled(site), request
                assert f"Client {site.name}: " in request["error"]
        if self.method == "analytic":
            self.check_analytic_waiting(waiting)

    def check_analytic_waiting(self, waiting):
        for site in self.sites.values():
            own = [r for r in waiting if r["client"] == site.name]
            if own and all(r["method"] == "analytic" and r["id"] in self.asked for r in own):
                asked = [self.asked[r["id"]] for r in own]
                lacking = [
                    row
                    for row in self.missing(site, for_replay=True)
                    if not any(one.names(row) for one in asked)
                ]
                away = site.name in self.rig.grid.offline | self.rig.grid.silent
                # Stored features stand in for rows that are gone.
                assert away or site.tampered or (site.spoilt and (lacking or not site.mounted)), own
