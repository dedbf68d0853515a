"""A history's officer, who works with cases and reads all that is said of them."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from server_app.ledger.cases.listing import CasePage
from server_app.service.tokens import Caller
from tests.histories.letters import Letters
from tests.histories.oracle import Removal
from tests.support.rig import OPERATOR
from unlearning.errors import FedforgetError

_CARDS = ("to-do", "overdue", "due-soon", "to-send")


def day(offset):
    return str((datetime.now(UTC) + timedelta(offset)).date())


class Desk:
    def __init__(self, history):
        self.history, self.letters = history, Letters(history.statements)
        self.read = {}  # by case: how it stood when its letter was last read
        self.meant = {}  # by case that was corrected, since the last restore: its person and site

    def cases(self, caller=OPERATOR, only=""):
        return self.history.rig.api.cases.listed(caller, CasePage(1000, only=only))

    def any_case(self):
        """One that a person has opened."""
        h = self.history
        people = [c for c in self.cases()["cases"] if c["person"] and c["request"] in h.asked]
        return h.chance.choice(people) if people and not h.is_catching_up else None

    def change(self, case, name, removal=None, **given):
        """`removal` is what any new attempt asks for."""
        h = self.history
        with suppress(FedforgetError):  # it may be final, or have ended
            changed = getattr(h.rig.api.cases, name)(OPERATOR, case["id"], **given)
            h.log.append(f"    {name} {case['id']}: {given}, now {changed['request']}")
            for request in changed["requests"]:
                if request["id"] not in h.asked:
                    h.asked[request["id"]] = removal
            if name == "correct" and removal:
                self.meant[case["id"]] = removal.value, removal.at
            if name == "withdraw":
                assert all(
                    r["status"] not in ("queued", "waiting", "failed") for r in changed["requests"]
                )

    def correct(self, case, person, site):
        self.change(case, "correct", Removal("subject", person, site), subject=person, at=site)

    def retry(self, case, near):
        asked = self.history.asked[case["request"]]
        self.change(
            case, "retry", Removal("subject", asked.value, asked.at, near or asked.near), near=near
        )

    def check(self):
        """Once the server rests."""
        h = self.history
        requests = {request["id"]: request for request in h.requests()}
        cases = self.cases()["cases"]
        assert {request["case"] for request in requests.values()} == {case["id"] for case in cases}
        served = len(h.oracle.removals), len(h.oracle.rounds)
        for case in cases:
            asked = h.asked.get(case["request"])
            if case["id"] in self.meant and case["state"] != "withdrawn":
                person, site = self.meant[case["id"]]
                assert (asked.value, asked.at) == (person, site), "the correction is lost"
            self.letters.check_obstacle(case, requests)
            if self.read.get(case["id"]) != (
                stands := (case, case["state"] != "erased" and served)
            ):
                letter = h.rig.api.letter(OPERATOR, case["id"])["html"]
                self.letters.check(case, letter, asked, requests)
                self.read[case["id"]] = stands
        name = h.founders[h.steps % len(h.founders)]
        for caller in (OPERATOR, Caller("desk", "client", name)):
            only = _CARDS[h.steps % len(_CARDS)]
            found = self.cases(caller, only)
            listed = {only: [case["id"] for case in found["cases"]]}
            self.letters.check_counts(
                cases, caller.client, found["counts"], found["held_up"], listed
            )
