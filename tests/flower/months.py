"""Three months at four hospitals with real kits. Each letter is held to the parties' disks.

Every month a hospital replaces its file by a new export, which numbers its rows anew.
"""

import hmac
import random
import re
import shlex
import shutil
import subprocess
from collections import Counter

import numpy as np
import safetensors.torch

import fedforget
from tests.flower.deployment import deployed, pieces_of
from tests.flower.hospitals import rows_of, write_rows
from tests.flower.processes import COMMAND, until
from tests.histories.disks import Ledger, bare, content_under, models_under
from tests.support import samples
from tests.support.rig import Rig
from tests.support.rig import deployed as node_configs

SETTINGS = samples.QUICK | {"classes": "", "method": "analytic", "undo_hours": -1}


def live_through(directory, patients, tell=print):
    """`patients` has four hospitals' rows, one for each subject. Returns the letters by kind."""
    files = {name: directory / f"{name}.csv" for name in patients}
    with deployed(directory, files) as federation:
        story = _Story(federation, patients, tell)
        first, second, third, leaving = files
        story.export(month=1)
        federation.start("server", **SETTINGS)
        for name in files:
            federation.start(name, publish=story.published(name))
        federation.trained()
        with story.operator:
            tell("Month 1: two patients withdraw, and so do two who are in no file yet.")
            story.take_copy()
            story.withdraw(first)
            story.withdraw(second)
            story.ask(third, patients[third][-1]["subject"])  # who comes with month 3
            story.ask(first, "never-a-patient")
            story.read_letters()
            story.purge()
            story.back_up()

            tell("Month 2: the exports still list them. A patient withdraws after being deleted.")
            story.deleted = third, story.next_patient(third)
            story.export(month=2)
            story.train()
            story.take_copy()
            story.ask(*story.deleted)
            story.withdraw(leaving)
            story.purge()
            tell("The server is restored from its backup of month 1.")
            story.restore()

            tell(f"Month 3: {leaving} leaves for good.")
            federation.stop(leaving)
            story.export(month=3)
            story.leave(leaving)
            story.train()
            story.withdraw(second)
            story.read_letters()
            story.purge()
            story.check_copies()
            digest = story.operator.status()["model"]

    for name in list(files)[:3]:
        gone = {subject for site, subject in story.asked.values() if site == name}
        write_rows(files[name], [row for row in rows_of(files[name]) if row["subject"] not in gone])
    staying = node_configs(directory / "fresh", {name: files[name] for name in list(files)[:3]})
    fresh = Rig(directory / "fresh/server", staying, **SETTINGS)
    assert fresh.digest == digest
    fresh.close()
    tell("A new federation on last month's files, without those patients, has the same digest.")
    return story.letters


class _Story:
    def __init__(self, federation, patients, tell):
        self.federation, self.patients, self.tell = federation, patients, tell
        self.server, self.backup = federation.state("server"), federation.directory / "backup"
        self.operator = fedforget.connect(profile=federation.kits / "operator/profile.json")
        self.asked = {}  # by request: its site, and its subject unless it is the whole site
        self.traces = {}  # by request: what the site stored of its rows when it was made
        self.models = {}  # by request: the models and the pieces of them that had learnt its rows
        self.digests, self.parts, self.pieces, self.copies = set(), {}, {}, []
        self.letters, self.deleted = Counter(), None

    def published(self, name):
        return self.federation.directory / f"model-{name}"

    def export(self, month):
        for name, everyone in self.patients.items():
            rows = everyone[: len(everyone) * (7 + month) // 10]
            rows = [row for row in rows if (name, row["subject"]) != self.deleted]
            random.Random(month).shuffle(rows)
            write_rows(self.federation.files[name], rows)

    def train(self):
        self.operator.train(1, wait=True)
        self._note_models()

    def take_copy(self):
        self.copies.append(self.federation.directory / f"copy-{len(self.copies)}")
        self.operator.export(self.copies[-1])
        assert not self.operator.check_export(self.copies[-1])["outdated"]

    def check_copies(self):
        self.take_copy()
        assert all(self.operator.check_export(copy)["outdated"] for copy in self.copies[:-1])
        self.tell("Both earlier copies of the model are found to be out of date.")

    def next_patient(self, name):
        """One whom the model has learnt from."""
        subjects = (row["subject"] for row in self.patients[name])
        staying = (subject for subject in subjects if (name, subject) not in self.asked.values())
        return next(one for one in staying if not self._listed(name, one)["held_out"].all())

    def withdraw(self, name):
        self.ask(name, self.next_patient(name))

    def ask(self, name, subject):
        before = self._note_models()
        traces = self._stored_of(name, subject)
        request = self.federation.ask(name, "forget", f"subject:{subject}")["id"]
        self.asked[request], self.traces[request] = (name, subject), traces
        self._until_answered(request, before)

    def leave(self, name):
        before = self._note_models()
        request = self.operator.forget(f"client:{name}")["id"]
        self.asked[request], self.traces[request] = (name, None), self._stored_of(name, None)
        self._until_answered(request, before)
        self.purge()
        (line,) = re.findall(r": fedforget (write-off .*)", self.operator.status(request)["advice"])
        subprocess.run([*COMMAND, *shlex.split(line)], check=True, capture_output=True)
        self.read_letters()

    def purge(self):
        self.operator.purge()
        self.read_letters()

    def back_up(self):
        self.federation.stop("server")
        shutil.copytree(self.server, self.backup)
        self._start_server()

    def restore(self):
        self.federation.stop("server")
        shutil.rmtree(self.server)
        shutil.copytree(self.backup, self.server)
        shutil.rmtree(self.backup)
        self._start_server()

        def has_caught_up():
            self.read_letters(only_known=True)
            status = self.operator.status()
            served = [r for r in status["requests"] if r["status"] == "done"]
            is_whole = {r["id"] for r in status["requests"]} == set(self.asked)
            return is_whole and not status["catching_up"] and all(r["erased"] for r in served)

        until(has_caught_up, seconds=400, pause=2)
        self.read_letters()

    def read_letters(self, only_known=False):
        known = {request["id"] for request in self.operator.status()["requests"]}
        for request in known & set(self.asked) if only_known else self.asked:
            name, subject = self.asked[request]
            path = self.federation.directory / "letter.html"
            title = self.operator.letter(request, path, subject=subject)["title"]
            text = path.read_text()
            if "holds nothing" in title:
                assert not self.traces[request] and not self._stored_of(name, subject)
            elif "have been erased" in title:
                assert self.traces[request]
                assert not self._left_at_site(request)
                assert not (left := self._left_of_models(request)), left
            elif not only_known:  # otherwise a purge may have ended since the letter was written
                assert "removed from the current model" in title
                is_kept = "We still keep the version" in text
                assert is_kept == bool(self._left_of_models(request, at_sites=False))
                assert is_kept or (name in text and self._left_at_site(request))
            if "has not been carried out" not in title and "received the request" not in title:
                fedforget.verify(path, self.federation.kits / "operator/receipts.pub")
            self.letters[title] += not only_known

    def _start_server(self):
        self.federation.start("server", **SETTINGS)
        self.federation.trained()
        running = set(self.federation.processes) - {"server"}

        def are_back():
            status = self.operator.status()
            return running <= set(status["online"]) and status["phase"] == "idle"

        until(are_back, seconds=400, pause=1)

    def _until_answered(self, request, before):
        ends = ("done", "nothing-held", "failed")
        until(lambda: self.operator.status(request)["status"] in ends, seconds=400, pause=0.5)
        until(lambda: self.operator.status()["phase"] == "idle", pause=0.5)
        answer, (name, subject) = self.operator.status(request), self.asked[request]
        if answer["status"] == "nothing-held":
            assert subject not in {row["subject"] for row in rows_of(self.federation.files[name])}
        else:
            assert answer["guarantee"] == "exact" and answer["samples"], answer
            self.models[request] = self._learnt_from(before)
            assert all(self.models[request])
            assert self._left_at_site(request) and self._left_of_models(request)

    def _learnt_from(self, before):
        """Every model so far, and every version of the parts that the request has changed.

        The last digest shows that no other part had to change.
        """
        after = Ledger(self.server).current_parts
        changed = {name for digest, name in before.items() if digest not in after}
        parts = {digest for digest, name in self.parts.items() if name in changed}
        # What the request left as it was shows nothing of the patient, and a replay sends it again.
        kept = b"".join(self._path_of(digest).read_bytes() for digest in after)
        pieces = {piece for digest in parts for piece in self.pieces[digest] if piece not in kept}
        return parts | self.digests, pieces

    def _note_models(self):
        self.digests.add(bare(self.operator.status()["model"]))
        self.parts |= (current := Ledger(self.server).current_parts)
        for digest in current:
            tensors = safetensors.torch.load(self._path_of(digest).read_bytes()).values()
            self.pieces[digest] = [piece for one in tensors for piece in pieces_of(one)[:5]]
        return current

    def _path_of(self, digest):
        return self.server / "models" / f"{digest}.safetensors"

    def _listed(self, name, subject):
        with np.load(self.federation.state(name) / "models/default/manifest.npz") as manifest:
            rows = manifest["rows"]
        secret = bytes.fromhex((self.server / "keys/pseudonyms.key").read_text())
        pseudonym = hmac.digest(secret, f"subject:{subject}".encode(), "sha256")[:16].hex()
        return rows[rows["subject"] == pseudonym.encode()] if subject else rows

    def _stored_of(self, name, subject):
        """The keys of a patient's rows, and their cached measurements and features."""
        rows = self._listed(name, subject)
        tables = (
            np.load(path) for path in self.federation.state(name).glob("models/default/cache/*.npy")
        )
        values = (table["value"][np.isin(table["key"], rows["key"])] for table in tables)
        return {*rows["key"].tolist(), *(one.tobytes() for some in values for one in some)}

    def _left_at_site(self, request):
        content = content_under(self.federation.state(self.asked[request][0]))
        return any(trace in content for trace in self.traces[request])

    def _left_of_models(self, request, at_sites=True):
        digests, pieces = self.models[request]
        running = [name for name in self.patients if at_sites and name in self.federation.processes]
        places = [self.server, *map(self.federation.state, running), *map(self.published, running)]
        # Where a patient's features are 0, the sums are the same with and without the patient.
        current = {*map(self._path_of, Ledger(self.server).current_parts)}
        files = [path for path in self.server.rglob("*") if path.is_file() and path not in current]
        return [
            *(place for place in places if digests & models_under(place)),
            *(path for path in files if any(map(path.read_bytes().__contains__, pieces))),
        ]
