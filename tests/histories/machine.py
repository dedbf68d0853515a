"""Running a history: a seed gives its steps, and everything is checked after each of them."""

import copy
import errno
import functools
import itertools
import json
import logging
import os
import random
import re
import shlex
import shutil
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from fedforget import verify
from server_app.kit_status import KitStatus, write_kit_status
from server_app.ledger.paging import Page
from server_app.service.metrics import Metrics
from server_app.service.tokens import Caller
from strategies import codec
from tests.histories import disks
from tests.histories.desk import Desk, day
from tests.histories.fresh import FreshFederation
from tests.histories.oracle import Oracle, Removal
from tests.histories.sites import CLASSES, MODEL, Site
from tests.histories.statements import OPEN, Copy, Statements
from tests.histories.steps import STEPS
from tests.support import surface
from tests.support.rig import OPERATOR, Rig, sent
from unlearning.data import opening
from unlearning.errors import FedforgetError
from unlearning.export.published import Published
from unlearning.methods.fedwiper import client_shard
from unlearning.protocol.headers import ClientHeader
from unlearning.protocol.targets import Target, parse_target

METHODS = ("analytic", "fedwiper", "retrain", "fused")
LENGTH = 30
RECIPE = {"model": MODEL, "image-size": 4, "rounds": 1, "lr": 0.05, "reply-seconds": 5}
RECIPE |= {"fedwiper.shards": 2, "fedwiper.head-start": "zero"}
RUNNING = {"max-drop": 100, "fused.rounds": 1, "fused.score-steps": 1, "max-deleted-share": 0.4}
RUNNING |= {"undo-hours": -1, "quorum": 0.1, "batch-hours": 0, "shared-ids": True}
FORGET = dict(surface.commands())["forget"]
tally = Counter()  # what the histories have come across


class Killed(BaseException):
    """No handler of the server's catches it."""


class History:
    founders = ("north", "south", "west")
    staying = ("north",)  # they never leave
    newcomer = "east"  # it has a kit, and may join

    def __init__(self, seed, method=None, steps=None):
        """By default the seed also picks the method, and which kinds of step are frequent."""
        self.chance = random.Random(seed)
        self.method = method or METHODS[seed % len(METHODS)]
        usual = {act: weight * self.chance.choice([0, 1, 1, 3]) for act, weight in STEPS.items()}
        self.weights = {act: STEPS[act] for act in steps} if steps else usual
        self.forgets, self.states_classes = self.maybe(0.3), self.maybe(0.4)
        self.shard_by = self.chance.choice(["sample", "client"])
        self.passed, self.steps, self.fuse, self.full = 0.0, 0, None, False
        self.asked = {}  # by request that a person has made
        self.ended = set()  # those of them that a restore may lose, since nothing is owed
        self.counts, self.seen, self.receipts, self.log = {}, {}, {}, []
        self.rig = self.backup = None
        self.is_catching_up, self.answered = False, set()

    def run(self, length=LENGTH):
        memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # it syncs at no cost
        self.directory = Path(tempfile.mkdtemp(prefix="history-", dir=memory))
        try:
            with pytest.MonkeyPatch.context() as patch:
                self.patch_in(patch)
                self.found()
                for _ in range(length):
                    self.step(*self.chance.choices(list(self.weights), self.weights.values()))
                self.finish()
        except BaseException as error:
            error.add_note("\n".join([f"The history, with {self.method}:", *self.log]))
            raise
        finally:
            if self.rig:
                self.rig.close()
            shutil.rmtree(self.directory)

    def patch_in(self, patch):
        for name in ("time", "monotonic"):
            patch.setattr(time, name, lambda real=getattr(time, name): real() + self.passed)  # noqa: B008
        patch.setattr(time, "sleep", self.sleep)
        patch.setattr(logging.getLogger("flwr"), "disabled", True)  # the sites warn of their files
        patch.setattr(os, "fsync", self.sync)
        # A process has one site, and keeps one of each of these. Here it has eight.
        patch.setattr(opening, "_KEPT_READINGS", 16)
        patch.setattr(opening, "_listed", functools.lru_cache(16)(opening._listed.__wrapped__))

    def sleep(self, seconds):
        self.passed += seconds

    def sync(self, descriptor):
        """A full disk takes no file."""
        full = [site.state for site in self.sites.values() if site.full]
        full += [self.directory / "server"] if self.full else []
        path = Path(f"/proc/self/fd/{descriptor}").resolve() if full else None
        if path and path.is_file() and any(map(path.is_relative_to, full)):
            tally["writes to a full disk"] += 1
            raise OSError(errno.ENOSPC, "No space left on device")

    def maybe(self, share=0.5):
        return self.chance.random() < share

    def recipe(self):
        return RECIPE | {"fedwiper.shard-by": self.shard_by}

    def found(self):
        rare = {self.founders[0]: not self.states_classes}
        names = (*self.founders, self.newcomer)
        self.sites = {name: Site(self.directory, name, rare.get(name)) for name in names}
        self.oracle = Oracle(keeps_deleted_rows=self.method == "analytic")
        self.statements = Statements(self.oracle, self.sites, self.directory / "server", tally)
        self.desk = Desk(self)
        self.fresh = functools.cache(self.fresh_federation)
        given = self.recipe() | RUNNING | {"deleted-rows": "forget" if self.forgets else "wait"}
        given |= {"classes": ",".join(CLASSES) if self.states_classes else ""}
        self.rig = Rig(self.directory / "server", [], start=False, method=self.method, **given)
        for name in self.founders:
            self.admit(self.sites[name])
        self.rig.grid.tamper = self.watch
        self.rig.open()
        write_kit_status(self.rig.state, KitStatus(admitted=list(self.sites)))
        self.work()
        for site in self.sites.values():
            self.begin_to_publish(site)
            site.back_up()
        self.back_up()

    def fresh_federation(self, classes):
        settings = self.recipe() | {"classes": ",".join(classes)}
        directory = self.directory / "fresh" / "+".join(classes)
        return FreshFederation(directory, self.method, settings, self.sites)

    def step(self, act):
        self.log.append(f"{self.steps}: {act.__name__}")
        act(self)
        self.steps += 1
        is_retried = self.steps % 3 == 0  # otherwise the server's timers have not yet run out
        self.work(seconds=31 if is_retried else 1)
        if is_retried:
            self.check_waiting()

    def finish(self):
        self.log.append("the end")
        self.settle()
        if any(r["guarantee"] not in (None, "exact") for r in self.requests()):
            self.rig.api.retrain(OPERATOR)
            self.settle()
        self.rig.api.purge(OPERATOR)
        self.settle()
        assert not any(site.is_from_backup and not site.left for site in self.joined)
        absent = [site.name for site in self.sites.values() if self.is_outside(site)]
        for request in (one for one in self.requests() if one["status"] == "done"):
            assert self.receipt_of(request)["guarantee"] == "exact"
            assert request["purged_at"] and not request["purge_pending"]
            assert request["erased"] or any(n in "".join(request["unconfirmed"]) for n in absent)
        self.statements.check_rare_class_is_nowhere(self.status)
        tally[f"histories of {self.method}"] += 1

    # What the steps use.

    @property
    def joined(self):
        return [site for site in self.sites.values() if site.joined]

    def any_site(self):
        site = self.chance.choice(self.joined)
        self.log[-1] += f", at {site.name}"
        return site

    def requests(self):
        return self.status["requests"]

    def has_asked(self, person):
        return any(one.value == person for one in self.oracle.removals.values())

    def may_undo(self):
        return True

    def admit(self, site):
        if not site.joined:
            site.joined = True
            self.rig.grid.nodes[10 + len(self.rig.grid.nodes)] = site.config

    def submit(self, removal, retrain=False, reference=""):
        target = Target(removal.kind, (removal.value,), removal.at, near=removal.near)
        tracking = {"reference": reference, "received": day(-(len(self.asked) * 13 % 40))}
        name = self.rig.api.forget(OPERATOR, target, "retrain" if retrain else "", **tracking)["id"]
        self.asked[name] = removal
        self.log.append(f"    {name}: {target} at {removal.at}, {removal.near=}, {retrain=}")

    def undo(self, request):
        with suppress(FedforgetError):  # a purge may have begun on it
            self.rig.api.undo(OPERATOR, request)
            self.log.append(f"    undo {request}")

    def begin_to_publish(self, site):
        """As each start of a site does."""
        site.mount_models(True)
        site.full = False
        Published(site.models).begin(site.state)

    def export(self, site):
        """To an operator's disk, or into a site's directory."""
        if site and (site.left or not site.models.exists()):
            return
        try:
            files = self.rig.api.export(
                Caller(site.name, "client", site.name) if site else OPERATOR
            )
        except FedforgetError:
            return
        described = json.loads(files["model.json"])
        done = [request for request in self.requests() if request["status"] == "done"]
        is_exact = all(request["guarantee"] == "exact" for request in done)
        held, served = self.statements.held, {request["id"] for request in done}
        head = described["receipt_head"] or ""
        taken = Copy(described["digest"], head, held, {*described["classes"]}, served, is_exact)
        self.statements.copies.append(taken)
        if site:
            Published(site.models).install(described["digest"], files)

    def reopen(self):
        self.full = False  # a server does not start on a full disk
        self.rig.open()

    def back_up(self):
        if self.is_catching_up or any(job["status"] in OPEN for job in self.rig.status()["jobs"]):
            return
        self.rig.close()
        shutil.rmtree(self.directory / "backup", ignore_errors=True)
        shutil.copytree(self.rig.directory, self.directory / "backup")
        self.backup = copy.deepcopy(self.oracle.rounds), {s.name for s in self.joined}
        self.reopen()

    def restore(self):
        """The server can catch up only if some site has its latest record."""
        self.mend()
        self.work()
        self.work()
        if self.is_catching_up or all(site.spoilt or site.left for site in self.joined):
            return
        self.log.append("    restored")
        self.statements.before_restores |= self.oracle.uses()
        counted = self.rig.api.status(OPERATOR, page=Page(1000, only="not-erased"))["requests"]
        over = (r for r in self.requests() if r["status"] in ("failed", "cancelled", "undone"))
        self.ended |= {r["id"] for r in over} - {r["id"] for r in counted}
        self.rig.close()
        shutil.rmtree(self.rig.directory)
        shutil.copytree(self.directory / "backup", self.rig.directory)
        self.oracle.rounds, self.seen, self.receipts = copy.deepcopy(self.backup[0]), {}, {}
        self.is_catching_up = True
        self.desk.meant.clear()
        self.doubt_copies()
        self.reopen()
        self.seen = {r["id"]: () for r in self.rig.status()["requests"] if r["status"] == "failed"}
        tally["restores"] += 1

    def doubt_copies(self):
        for one in self.statements.copies:
            one.is_plain = False

    def bring_back(self):
        """The rig loses a silent site's handshake, as only a node that reconnects would."""
        federation = self.rig.server.federation
        self.rig.grid.offline |= self.rig.grid.silent - federation.clients.online.keys()
        federation.refresh()
        self.rig.grid.silent.clear()
        self.rig.grid.offline = {name for name, site in self.sites.items() if site.left}

    def mend(self):
        self.full = False
        for site in self.sites.values():
            site.full = False
            site.mounted or site.mount(True)
            site.mount_models(True)
        self.bring_back()

    # Running the server.

    def watch(self, client, order, reply):
        if order.rows == "new":
            groups = (sent(reply, name) for name in order.expects if name not in ("loss", "curve"))
            self.counts[client, order.round] = sum(int(one["@count"]) for one in groups if one)
        self.note_reply(client, order, reply)

    def note_reply(self, client, order, reply):
        has_failed = codec.decode_header(reply.content, ClientHeader).failure
        self.sites[client].was_let_in |= order.step != "hello"
        if order.step == "purge" and not has_failed:
            self.sites[client].is_from_backup = False
        if self.fuse and order.step not in ("ping", "hello", "data"):
            self.fuse -= 1
            if not self.fuse:
                tally["crashes"] += 1
                raise Killed

    def work(self, seconds=31):
        self.passed += seconds
        self.rig.grid.log.clear()
        for jobs in itertools.count():
            assert jobs < 80, "the server never comes to rest"
            try:
                is_busy = self.rig.loop.step()
            except Killed:
                self.reopen()
                continue
            except OSError:  # the loop of a running server tries again
                assert self.full
                is_busy = False
            self.check_truth()
            if not is_busy:
                break
        self.check_statements()

    def settle(self):
        """Do as the messages say, with each command as it is printed. All work must then end."""
        self.mend()
        self.work()
        for _ in range(10):
            everything = (*self.requests(), *self.status["jobs"])
            stuck = [one for one in everything if one["status"] in OPEN]
            texts = [one["error"] or "" for one in stuck]
            texts += [r["advice"] or "" for r in self.requests() if r["purge_pending"]]
            advised = re.findall(r": fedforget (.*)", "\n".join(texts))
            if not advised:
                break
            for line in dict.fromkeys(advised):
                self.log.append(f"    $ fedforget {line}")
                self.run_command(*shlex.split(line))
            self.work()
        assert not stuck, stuck

    def run_command(self, command, *words):
        """The advice removes no more than it must."""
        api = self.rig.api
        tally[f"advice: {command}"] += 1
        if command in ("purge", "retrain"):
            getattr(api, command)(OPERATOR)
        elif command == "cancel":
            assert any(self.sites[n].has_faults for n in self.rig.status(*words)["waiting_for"])
            api.cancel(OPERATOR, *words)
        elif command == "write-off":
            assert self.is_outside(self.sites[words[0]])
            api.write_off(OPERATOR, *words)
        else:
            given = FORGET.make_context(command, list(words)).params
            target = parse_target(given["target"], given["at"])
            (value,) = target.values
            if target.kind == "client":
                assert self.is_outside(self.sites[value])
            elif value == "all":
                assert self.sites[target.at].tampered
            else:
                assert int(value) == len(self.missing(self.sites[target.at]))
            self.submit(Removal(target.kind, value, target.at), given["method"] == "retrain")

    # What must hold.

    def missing(self, site):
        return self.oracle.trained(site.name) - site.rows

    def check_truth(self):
        """After each job: bring the oracle up to date, and hold the model to it."""
        self.status, self.ledger = self.rig.status(), disks.Ledger(self.rig.directory)
        self.is_catching_up = self.status["catching_up"]
        for site in self.sites.values():
            site.classes = tuple(self.status["classes"])
        self.note_requests()
        for present in self.ledger.history[len(self.oracle.rounds) :]:
            self.note_round(present)
        if not self.ledger.history or self.is_catching_up:
            return
        if all(r["guarantee"] in (None, "exact") for r in self.requests()):
            self.check_model(tuple(self.status["classes"]))
            tally["digests compared"] += 1
        else:
            self.doubt_copies()
        self.statements.note_model(self.status, self.ledger)

    def check_model(self, classes):
        assert self.status["model"] == self.fresh(classes).digest(self.oracle.retained_rounds())

    def note_round(self, present):
        oracle, number = self.oracle, len(self.oracle.rounds) + 1
        gone = {one.value for one in oracle.removals.values() if one.kind == "client"}
        assert {s.name for s in self.joined if not self.is_troubled(s)} - gone <= {*present}
        oracle.add_round([self.sites[name] for name in present])
        for name, rows in oracle.rounds[-1].items():
            retained = {row for row in rows if not oracle.is_forgotten(row, number)}
            assert self.counts[name, number] in (len(retained), None)
            deletions = [one for one in oracle.removals.values() if one.kind == "deleted"]
            outside = self.sites[name].rows - retained - {r for d in deletions for r in d.rows}
            assert self.status["kept_out"].get(name, 0) >= len(outside), "not all are counted"
            tally["rows kept out under another name"] += sum(
                not oracle.is_forgotten(row) for row in outside
            )
        tally["rounds"] += 1

    def note_requests(self):
        oracle, by_status = self.oracle, {r["id"]: r["status"] for r in self.requests()}
        for name in list(oracle.removals):
            if by_status.get(name) == "undone":
                del oracle.removals[name]
                self.doubt_copies()
                tally["undone"] += 1
            assert self.is_catching_up or by_status[name] in ("done", "undone"), "it is lost"
        oracle.barred = {
            n: one for n, one in self.asked.items() if by_status.get(n) == "nothing-held"
        }
        new = [
            r for r in self.requests() if r["status"] == "done" and r["id"] not in oracle.removals
        ]
        removals = {request["id"]: self.removal_of(request) for request in new}
        oracle.removals |= removals
        self.statements.served |= removals
        for request in self.requests():
            removal = self.asked.get(request["id"])
            if request["status"] == "failed" and removal and self.seen.get(request["id"]) is None:
                # Only a request that names nothing in the model may fail.
                uses = [use for use in oracle.uses() if removal.asks_for(use[0])]
                assert all(oracle.is_forgotten(*use) for use in uses), request
                assert re.search("matches no data|still holds every|as a whole", request["error"])
            if request["status"] == "failed":
                self.seen.setdefault(request["id"], ())

    def removal_of(self, request):
        """With the rows that it has taken."""
        name, oracle = request["id"], self.oracle
        tally[f"done: {request['target'].partition(':')[0]}, {request['guarantee']}"] += 1
        if name in self.statements.served:  # a restore has brought it back
            return self.statements.served[name]
        removal = self.asked.get(name) or Removal("deleted", "auto", request["client"])
        if removal.is_by_id:
            oracle.serve(removal, self.sites.values())
        elif removal.kind == "deleted" and request.get("rebuilt"):
            assert self.sites[removal.at].tampered and request["unconfirmed"]
            oracle.rebuild(self.sites[removal.at])
            self.doubt_copies()
        elif removal.kind == "deleted":
            removal.rows, removal.until = self.missing(self.sites[removal.at]), len(oracle.rounds)
            share = len(removal.rows) / len(oracle.trained(removal.at))
            assert removal.value != "auto" or share <= RUNNING["max-deleted-share"]
        return removal

    def check_statements(self):
        """Once the server rests."""
        if self.is_catching_up or not self.ledger.history:
            return
        api, status, statements = self.rig.api, self.status, self.statements
        for request in self.requests():
            stands = [request[name] for name in ("status", "erased", "guarantee", "purge_pending")]
            if self.seen.get(request["id"]) != stands:
                self.receipts.pop(request["id"], None)
                self.check_changed(request)
                self.seen[request["id"]] = stands
        statements.check_erased(status, self.receipt_of)
        for one in statements.copies:
            with suppress(FedforgetError):  # it says that it cannot tell yet
                statements.check_copy(one, api.erasures(OPERATOR, one.digest, one.head), status)
        listed = api.status(OPERATOR, page=Page(1000, only="not-erased"))["requests"]
        gauges = {one.name: one.samples[0].value for one in Metrics(self.rig.server).collect()}
        lost = self.ended - {request["id"] for request in self.requests()}
        asked = {name: removal for name, removal in self.asked.items() if name not in lost}
        statements.check_counts(status, asked, {request["id"] for request in listed}, gauges)
        self.desk.check()

    def check_changed(self, request):
        has_receipt = request["status"] in ("done", "nothing-held")
        receipt = self.receipt_of(request) if has_receipt else {}
        self.statements.check_documents(request, receipt, self.ledger)
        if "narrowed" in receipt.get("events", ()):
            self.doubt_copies()
        is_first = request["id"] not in self.answered
        if request["status"] == "nothing-held" and is_first:
            self.statements.check_nothing_held(request, self.asked[request["id"]])
        if request["erased"] and is_first and not self.states_classes:
            self.statements.check_classes(request, self.status)
        if request["status"] == "nothing-held" or request["erased"]:
            self.answered.add(request["id"])

    def receipt_of(self, request):
        """The latest value of each field in its verified receipt, and the names of its events."""
        if request["id"] not in self.receipts:
            receipt = self.rig.api.receipt(OPERATOR, request["id"])
            events = verify(receipt, self.rig.state.public_key)["events"]
            fields = {name: value for event in events for name, value in event.items()}
            self.receipts[request["id"]] = fields | {"events": [one["event"] for one in events]}
        return self.receipts[request["id"]]

    def is_away(self, site):
        return site.name in self.rig.grid.offline | self.rig.grid.silent or not site.joined

    def is_outside(self, site):
        """A restored server may take a site for a newcomer, and refuse it for its faults."""
        is_refused = site.has_faults and site.name not in self.status["clients"]
        return site.left or not site.was_let_in or is_refused

    def is_troubled(self, site):
        is_unwell = site.tampered or site.full or site.has_faults or not site.mounted
        return self.is_away(site) or is_unwell or bool(self.missing(site))

    def needed_for(self, request):
        """The sites that may have to work for a request about one site's rows."""
        own, removal = request["client"], self.asked.get(request["id"])
        if request["method"] == "analytic":
            return {own}
        replays_all = removal is None or removal.value == "all"
        if request["method"] == "fedwiper" and self.shard_by == "client" and not replays_all:
            shard = functools.partial(client_shard, seed=0, shards=RECIPE["fedwiper.shards"])
            return {name for name in self.sites if shard(name) == shard(own)}
        return set(self.sites)

    def check_waiting(self):
        """A request waits only for what it needs, and what is really in the way."""
        if self.full or self.is_catching_up:
            return
        waiting = [request for request in self.requests() if request["status"] in OPEN]
        unerased = {r["id"] for r in self.requests() if r["status"] == "done" and not r["erased"]}
        for request in waiting:
            tally["waiting after a step"] += 1
            assert request["status"] == "waiting"
            assert request["waiting_for"] or any(n in request["error"] for n in unerased), request
            if request["client"]:
                assert set(request["waiting_for"]) <= self.needed_for(request), request
            for site in map(self.sites.get, request["waiting_for"]):
                assert self.is_troubled(site), request
                assert f"Client {site.name}: " in request["error"]
        if self.method == "analytic":
            self.check_analytic_waiting([r for r in waiting if "nothing so far" not in r["error"]])

    def check_analytic_waiting(self, waiting):
        for site in self.joined:
            own = [r for r in waiting if r["client"] == site.name]
            if own and all(r["method"] == "analytic" and r["id"] in self.asked for r in own):
                asked = [self.asked[r["id"]] for r in own]
                lacking = [r for r in self.missing(site) if not any(a.asks_for(r) for a in asked)]
                is_unable = self.is_away(site) or site.tampered or site.full
                needs_files = not site.mounted and any(one.kind == "deleted" for one in asked)
                # Stored features stand in for rows that are gone.
                assert (
                    is_unable or needs_files or (site.spoilt and (lacking or not site.mounted))
                ), own
