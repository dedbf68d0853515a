"""Holding all that the server says of a person to the parties' disks."""

import re
from dataclasses import dataclass

from tests.histories import disks
from tests.histories.sites import CLASSES, RARE

OPEN = ("queued", "waiting", "running")
# They have the hashes that a receipt owns up to.
_LISTS = ("site.db", "release.npz")


@dataclass
class Copy:
    """An export, with what its model had learnt."""

    digest: str
    head: str
    held: set
    classes: set
    served: set  # the requests that were done by then
    is_plain: bool  # whether nothing since has left the server unable to tell exactly


class Statements:
    def __init__(self, oracle, sites, server, tally):
        self.oracle, self.sites, self.server, self.tally = oracle, sites, server, tally
        self.copies = []
        self.served = {}  # by request that has ever been done: its removal
        self.held = set()  # by the current model
        self.before_restores = set()  # a site still lists the rounds that its server has lost
        self._held_by = {}  # by digest of a model or a part

    def note_model(self, status, ledger):
        """A part that is in several models holds only what all of them hold."""
        done = [r for r in status["requests"] if r["status"] == "done"]
        exact = {request["id"] for request in done if request["guarantee"] == "exact"}
        self.held = self.oracle.held(exact)
        for digest in {disks.bare(status["model"]), *ledger.current_parts}:
            self._held_by[digest] = self._held_by.get(digest, self.held) & self.held
        for name in exact:
            assert not self.oracle.named_by(self.oracle.removals[name]) & self.held, name

    def check_erased(self, status, receipt_of):
        erased = [request for request in status["requests"] if request["erased"]]
        contents = self._contents() if erased else {}
        for request in erased:
            removal = self.oracle.removals[request["id"]]
            stays = " ".join(receipt_of(request)["stays"])
            assert "A hash of each" in stays or not (removal.kind == "deleted" and removal.rows)
            assert "Keyed hashes" in stays or not (removal.is_by_id and request["samples"])
            self._check_gone(removal.names, request, contents)
            self.tally["erasures checked against the disks"] += 1

    def check_nothing_held(self, request, removal):
        """At the moment when it is signed."""
        gone = {one.value for one in self.oracle.removals.values() if one.kind == "client"}
        for site in (site for site in self.sites.values() if site.name not in gone):
            found = [row for row in site.lines if removal.asks_for(row, loosely=True)]
            assert not found, f"nothing is said to be held of {found}"
        self.check_gone(lambda row, _=0: removal.asks_for(row, True), request)
        self.tally["nothing held, checked against the disks"] += 1

    def check_classes(self, request, status):
        """At the moment when a request becomes erased, in a federation that has stated none."""
        removal, by_id = (
            self.oracle.removals[request["id"]],
            {r["id"]: r for r in status["requests"]},
        )
        purged = [one for name, one in self.oracle.removals.items() if by_id[name]["purged_at"]]
        rows = {row for site in self.sites.values() for row in site.lines if row.split != "val"}
        uses = self.oracle.uses() | self.before_restores | {(row, 10**6) for row in rows}
        behind = {row.label for row, n in uses if not any(one.names(row, n) for one in purged)}
        for label in {row.label for row, _ in self.oracle.named_by(removal)} & {*CLASSES, RARE}:
            assert label in behind or label not in status["classes"], (
                f"{label} has outlived its rows"
            )
            self.tally["classes that left with their rows"] += label not in status["classes"]

    def check_rare_class_is_nowhere(self, status):
        if RARE in status["classes"] or not all(r["erased"] for r in self._served(status)):
            return
        unconfirmed = " ".join(one for r in status["requests"] for one in r["unconfirmed"])
        directories = [self.server, *(site.state for site in self._answerable(unconfirmed))]
        content = b"".join(disks.content_under(one, ("report.html",)) for one in directories)
        assert not any(name in content for name in disks.spellings_of(RARE))

    def check_copy(self, copy, answer, status):
        if copy.digest == status["model"]:
            assert answer["current"] and not answer["outdated"]
            return
        since = [
            self.oracle.removals[request["id"]]
            for request in self._served(status)
            if request["guarantee"] == "exact" or request["id"] not in copy.served
        ]
        has_learnt = any(removal.names(*use) for removal in since for use in copy.held)
        has_learnt |= bool(copy.classes - {*status["classes"], "(none)"})
        assert answer["outdated"] or not has_learnt, "a copy with forgotten rows is cleared"
        assert not answer["outdated"] or has_learnt or not copy.is_plain, "a clean copy is not"
        self.tally[f"copies found {'outdated' if answer['outdated'] else 'clean'}"] += 1

    def check_counts(self, status, asked, listed, gauges):
        """People have made the `asked` requests. The `listed` ones are said to be not erased."""
        by_id = {request["id"]: request for request in status["requests"]}
        for name, removal in asked.items():
            assert name in by_id, f"request {name} has vanished"
            request = by_id[name]
            is_owed = request["status"] == "failed" and removal.is_by_id
            is_owed &= "repeated_as" not in request
            is_unerased = request["status"] in (*OPEN, "done") and not request["erased"]
            if is_owed or is_unerased:
                assert name in listed, f"{request} is in no count"
            elif request["status"] != "failed":
                assert name not in listed
        assert len(listed) == status["not_erased"] == gauges["fedforget_not_erased_requests"]

    def check_documents(self, request, receipt, ledger):
        """The receipt and the webhook say what the status says."""
        assert receipt.get("erased", False) == request["erased"], receipt
        if request["status"] not in OPEN:
            kind = "erased" if request["erased"] else request["status"].replace("-", "_")
            assert ledger.last_notification(request["id"]) == f"request.{kind}"

    def check_gone(self, names, request):
        self._check_gone(names, request, self._contents())

    def _check_gone(self, names, request, contents):
        own = {use for use in self.oracle.uses() if names(*use)}
        sites = self._answerable(" ".join(request["unconfirmed"]))
        places = {"the server": [self.server]}
        places |= {site.name: [site.state, site.models, site.models_away] for site in sites}
        for party, directories in places.items():
            for digest in disks.models_under(*directories):
                assert not own & self._held_by.get(digest, set()), (
                    f"{party} has a model of {request}"
                )
        hashing = (one for one in self.served.values() if one.near or one.kind == "deleted")
        hashed = {row for one in hashing for row in one.rows | one.reached}
        for site in (site for site in sites if site.was_let_in):  # no request reached the others
            tables, lists = contents[site.name]
            rows = {row for row in site.versions.values() if names(row)}
            # Another version of the record may be a near match, or a deleted row may be back.
            staying = {row.file for row in site.versions.values() if row not in rows}
            for row in rows:
                traces = [row.key, *(() if row.file in staying else disks.traces_of(row))]
                assert not any(one in tables for one in traces), f"{site.name} still has {row}"
                listed = traces[1:] if row in hashed else traces
                assert not any(one in lists for one in listed), f"{site.name} still lists {row}"
            for row in {row for row, _ in own if row.site == site.name} - rows:
                is_back = row in site.lines or row in site.put_back_once
                assert is_back or row.key not in tables, f"{site.name} still has {row}"

    def _answerable(self, unconfirmed):
        """Not a site that the statement itself excepts, nor one that a backup has set back."""
        excepted = set(re.findall(r"\w+", unconfirmed))
        return [
            site
            for site in self.sites.values()
            if site.name not in excepted and not site.is_from_backup
        ]

    def _contents(self):
        return {
            site.name: (
                disks.content_under(site.state, _LISTS),
                b"".join(p.read_bytes() for n in _LISTS if (p := site.state / n).exists()),
            )
            for site in self.sites.values()
        }

    def _served(self, status):
        return [request for request in status["requests"] if request["status"] == "done"]
