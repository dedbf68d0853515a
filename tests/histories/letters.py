"""Holding each case's letter, and each count of cases, to what the model holds of the person."""

import html
import re
import time
from datetime import datetime

from tests.histories.sites import folded

_SERVED = ("inexact", "removed", "written-off", "erased")
_DUE = ("waiting", "failed", "inexact", "removed")
_TITLES = {
    "have been erased": ("erased",),
    "removed from the current model": ("removed", "written-off"),
    "have not been removed": ("inexact",),
    "holds nothing": ("nothing-held",),
    "was withdrawn": ("withdrawn",),
    "have received": ("waiting",),
    "has not been carried out": ("failed",),
    "matched nothing": ("no-match",),
}


class Letters:
    def __init__(self, statements):
        self.statements, self.oracle = statements, statements.oracle
        self.tally = statements.tally

    def check(self, case, letter, asked, requests):
        """`asked` is the removal that the case stands for, and `requests` are all, by id."""
        title = html.unescape(re.search("<h1>(.*)</h1>", letter)[1])
        text = html.unescape(" ".join(re.findall("<p>(.*?)</p>", letter)))
        (states,) = (states for words, states in _TITLES.items() if words in title)
        assert case["state"] in states, title
        assert ("eras" in (title + text).lower()) == (case["state"] == "erased"), text
        assert _in_words(case["received_at"]) in text
        if case["state"] in ("waiting", "failed", "inexact") or case["extension"]:
            assert _in_words(case["deadline"]) in text
        self.tally[f"letters: {case['state']}"] += 1
        if asked is None or asked.kind != "subject":
            return
        oracle = self.oracle
        theirs = {
            use
            for use in oracle.uses()
            if asked.value in use[0].people and _reaches(asked, use[0].site)
        }
        naming = {n: one for n, one in oracle.removals.items() if _names(one, asked)}
        covering = [one for one in naming.values() if one.at in (None, asked.at)]
        surely = [one for one in covering if one.value == asked.value and one.near >= asked.near]
        if case["state"] == "withdrawn":
            assert not ("still in it" in text and surely), "it is said to be in the model"
            assert covering or "Another request covers" not in text
        else:
            assert case["state"] in _SERVED or not surely, "its removal is not told"
            assert case["state"] not in _SERVED or covering, "nothing has removed it"
        is_out = "The removal is exact" in text or "holds nothing" in title
        assert not (is_out and theirs & self.statements.held), "the model still holds it"
        if case["state"] == "inexact":
            assert any(requests[name]["guarantee"] != "exact" for name in naming)
        if case["state"] == "erased":
            doubts = re.findall(
                r"The site \w+ (?:has left|was written off)|We could not confirm[^.]*\.[^.]*", text
            )
            self.statements.check_gone(
                lambda row, _=0: asked.value in row.people and _reaches(asked, row.site),
                {"id": case["id"], "unconfirmed": doubts},
            )
        if case["state"] in _SERVED:
            self._check_count(text, asked, naming, requests)

    def _check_count(self, text, asked, naming, requests):
        """Where only requests for this one person at these sites have taken their rows."""
        counted = re.search(r"concerned (\d+) records? that the model had learnt from", text)
        within = [name for name, one in naming.items() if _reaches(asked, one.at)]
        taken = sum(requests[name]["samples"] for name in within)
        if counted:
            assert int(counted[1]) <= taken, "more are counted than were taken"
        is_plain = all(one.value == asked.value and one.at == asked.at for one in naming.values())
        if is_plain:
            assert int(counted[1] if counted else 0) == taken, "the count is wrong"
            self.tally["letters with a count that another case took"] += len(naming) > 1

    def check_counts(self, cases, site, counts, held_up, listed):
        """Of one reader, who sees `site` or all. `listed` gives the ids under a filter."""
        now = time.time()
        own = [case for case in cases if site in (None, case["client"])]

        def left(case):
            return datetime.fromisoformat(case["deadline"]).timestamp() - now

        def is_late(case):
            return case["state"] in _DUE and left(case) < 0

        tests = {
            "overdue": is_late,
            "due-soon": lambda case: (
                case["state"] in _DUE and 0 <= left(case) < 8 * 86_400 - now % 86_400
            ),
            "to-do": lambda case: is_late(case) or case["obstacle"],
            "under-way": lambda c: c["state"] in _DUE and not (is_late(c) or c["obstacle"]),
            "not-erased": lambda case: case["state"] in (*_DUE, "written-off"),
            "to-send": lambda case: case["letter"] == "to-send",
            "all": lambda case: True,
        }
        for only, count in counts.items():
            test = tests.get(only, lambda case, only=only: case["state"] == only)
            expected = {case["id"] for case in own if test(case)}
            assert count == len(expected), f"the count of {only} is wrong"
            assert only not in listed or set(listed[only]) == expected, only
        holding = [name for case in cases for name in case["held_by"] if site in (None, name)]
        found = {name: one["answer"] + one["purge"] for name, one in held_up.items()}
        assert found == {name: holding.count(name) for name in holding}
        self.tally["overviews counted"] += 1

    def check_obstacle(self, case, requests):
        """Once the server rests."""
        request = requests[case["basis"] or case["request"]]
        sites = request["waiting_for"] or (request["purge_pending"] if request["purged_at"] else [])
        if case["state"] in _DUE:
            assert case["step"], case
            is_stuck = request["status"] in ("waiting", "failed") or sites
            assert case["obstacle"] or not is_stuck, "a blocked case is hidden"
            assert case["held_by"] == sites or case["obstacle"] == "retrain", case


def _reaches(removal, site):
    return removal.at in (None, site)


def _names(removal, asked):
    """Whether it may have taken any of that person's rows."""
    is_alike = (removal.near or asked.near) and folded(removal.value) == folded(asked.value)
    is_in_scope = None in (removal.at, asked.at) or removal.at == asked.at
    return removal.kind == "subject" and is_in_scope and (removal.value == asked.value or is_alike)


def _in_words(moment):
    day = datetime.fromisoformat(moment)
    return f"{day.day} {day:%B %Y}"
