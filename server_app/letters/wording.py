"""What a letter says. Only a case that is erased may be called so."""

import re
from dataclasses import dataclass

from server_app.ledger.tables import DEPARTED
from unlearning.errors import listing
from unlearning.protocol.documents import SEEN_IN_WORDS, CaseState, Json, awaits_recipe
from unlearning.protocol.documents import day_in_words as day

_OWN_FILES = (
    "This letter is about the model only. The records themselves, in each site's own systems, are "
    "a separate matter for that site."
)
_COPIES = (
    "Copies of the model that someone took earlier, and backups of our systems, are not changed by "
    "this."
)
_ENTRY = (
    "We keep an entry for the request. It holds coded forms of any identifier and records, by "
    "which we keep them out of the model. It holds neither the identifier nor the records."
)
_RECIPE = (
    "The model may still name a category or a kind of measurement that only these records had. We "
    "have yet to rule that out."
)
STRENGTHS = {
    "exact": "The removal is exact. The model is now the one that we would have if it had never "
    "learnt from these records.",
    "approximate": "We changed the model to lessen the influence of these records, but traces of "
    "them may remain in it.",
    "reversible": "The records are only suppressed. We added a layer that hides their influence. "
    "The model underneath still holds what it learnt from them.",
}
_NOISE = (
    "The model also holds random noise that depends on no record. It limits what anyone could "
    "learn about these records by comparing the model from before the request with the new one."
)
_VERDICTS = {
    "exact": "We checked this by training a model without the records. The two were identical.",
    "not-detected": "Our tests found no trace of them. A test cannot prove that there is none.",
    "detected": "Our tests still found traces of them.",
}
_WORDS = {"client": "site", "Client": "Site", "row": "record", "rows": "records"}
_WORDS |= {"manifest": "list of records", "purge": "deletion"}
Sections = dict[str, list[str]]  # paragraphs, by heading


@dataclass
class Wording:
    title: str
    sections: Sections


@dataclass
class Matter:
    case: Json
    basis: Json | None  # the document of the request on which its answer rests
    records: str  # what it asks about, in words
    searched: list[str]  # the sites that have confirmed that nothing is held
    is_theirs: bool  # or else the case's counts cover other people too
    is_own: bool  # whether the basis is one of the case's own attempts
    has_begun: bool  # whether some of the records have gone, although the case is not served


def wording(matter: Matter) -> Wording:
    case = matter.case
    asked = [
        f"On {day(case['received_at'])} we received a request to remove {matter.records} from a "
        "machine-learning model."
    ]
    if case["extension"]:
        until = day(case["deadline"])
        asked.append(f"We have extended its deadline to {until}. The reason: {case['extension']}")
    if case["state"] == CaseState.WITHDRAWN:
        rest = _withdrawn(matter)
    elif matter.basis is None:
        rest = _unserved(matter)
    elif case["state"] == CaseState.NOTHING_HELD:
        rest = _nothing_held(matter, matter.basis)
    elif case["state"] == CaseState.INEXACT:
        rest = _inexact(matter, matter.basis)
    else:
        rest = _removed(matter, matter.basis)
    return Wording(rest.title, {"The request": asked} | rest.sections)


def unconfirmed_in_words(unpurged: dict[str, str]) -> list[str]:
    """Of the sites that no purge waits for."""
    return [
        f"The site {site} {'has left' if why == DEPARTED else 'was written off'}, and has not "
        "confirmed that it deleted its copies. It may keep an earlier version of the model, or "
        "what it had prepared from its own records."
        for site, why in unpurged.items()
    ]


def _due(case: Json) -> str:
    return f"{'was' if case['overdue'] else 'is'} due by {day(case['deadline'])}"


def _unserved(matter: Matter) -> Wording:
    case = matter.case
    if case["state"] == CaseState.NO_MATCH:
        title = "The request matched nothing"
        return Wording(title, {"Where it stands": ["We found no such data, and changed nothing."]})
    title = "We have received the request"
    outcome = "We have not carried it out yet."
    if matter.has_begun:
        outcome = "We have dealt with some of the records, but not yet with all that it may cover."
    if case["state"] == CaseState.FAILED:
        title = "The request has not been carried out"
        outcome += " Our attempt failed. This does not mean that we hold no such records."
    return Wording(title, {"Where it stands": [f"{outcome} It {_due(case)}."]})


def _withdrawn(matter: Matter) -> Wording:
    outcome = ["We have taken back all that we did because of this request."]
    if matter.basis:
        outcome.append("Another request covers the same records, and that one stands.")
        outcome.append(STRENGTHS[matter.basis["guarantee"]])
    else:
        outcome.append(
            "What the model had learnt from these records is still in it, unless another request "
            "has removed them."
        )
    return Wording("The request was withdrawn", {"Where it stands": outcome})


def _nothing_held(matter: Matter, basis: Json) -> Wording:
    found = (
        f"On {day(matter.case['served_at'])} we asked every site that the request concerns: "
        f"{listing(matter.searched)}. Each confirmed that it has no such record, neither in the "
        "data that it provides for the model nor among the records that the model is trained on. "
        "So there was nothing to remove."
    )
    limits = (
        "The answer holds for that day, and for the identifier as it was given to us. It does not "
        "cover records under another identifier, so tell us if it may have been mistyped. Any that "
        "are collected later under this one will not be trained on."
    )
    covers = [limits, *_doubts(basis["unconfirmed"]), _OWN_FILES, _ENTRY]
    title = "The model holds nothing under this identifier"
    return Wording(title, {"What we found": [found], "What this covers": covers})


def _inexact(matter: Matter, basis: Json) -> Wording:
    case = matter.case
    done = f"On {day(case['served_at'])} we took a first step, which is not a removal."
    following = (
        "The next step is to train the model again without these records, which removes them. "
        f"That {_due(case)}. We will write to you again when it has been done."
    )
    sections = {
        "What we have done so far": [" ".join([done, *_counted(matter)]), *_strength(basis)],
        "What happens next": [following],
        "What remains": [*_missed(matter), *_doubts(basis["doubts"]), _COPIES, _OWN_FILES, _ENTRY],
    }
    return Wording("The records have not been removed from the model yet", sections)


def _removed(matter: Matter, basis: Json) -> Wording:
    case = matter.case
    since = day(case["removed_at"])
    if not (basis["samples"] or case["samples"] or basis.get("uncounted")):
        done = [f"Since {since} at the latest, the model has held nothing from these records."]
    elif basis.get("upgraded_from"):
        done = [f"On {since} we trained the model again without the records, which removed them."]
    elif basis["samples"] == case["samples"]:
        done = [f"We removed the records from the model on {since}."]
    else:  # an earlier request may have taken some or all of them
        done = [f"By {since} we had removed the records from the model."]
    if not matter.is_own:
        done.append("That followed another request for the same records.")
    done += _counted(matter)
    if case["state"] == CaseState.ERASED:
        title = "The records have been erased from the model"
        done.append(
            "The earlier versions of the model that we kept have been deleted too. That completed "
            f"the erasure on {day(case['erased_at'])}."
        )
    else:
        title = "The records have been removed from the current model"
    unconfirmed = unconfirmed_in_words(case["unconfirmed"])
    if missed := _missed(matter):
        title += ", but others may remain"
    elif unconfirmed:
        title += ", but a site may keep a copy"
    copies = [*_earlier_versions(case, basis), *unconfirmed, *_doubts(basis["doubts"])]
    sections = {
        "What we did": [" ".join(done)],
        "How strong the removal is": _strength(basis),
        "What remains": [*missed, *copies, _COPIES, _OWN_FILES, _ENTRY],
    }
    return Wording(title, sections)


def _counted(matter: Matter) -> list[str]:
    samples = matter.case["samples"]
    untrained = matter.case["untrained"]
    if not (matter.is_theirs and (samples or untrained)):
        return []
    if not samples:
        return [f"We found {_records(untrained)} that it is not trained on, and never will be."]
    others = f", and {untrained:,} that it had not" if untrained else ""
    return [f"This concerned {_records(samples)} that the model had learnt from{others}."]


def _strength(basis: Json) -> list[str]:
    found = [STRENGTHS[basis["guarantee"]]]
    if (basis.get("privacy") or {}).get("epsilon"):
        found.append(_NOISE)
    found += filter(None, [SEEN_IN_WORDS.get(basis.get("server_saw", ""))])
    if not basis["audit"].get("stale"):
        found += filter(None, [_VERDICTS.get(basis["audit"]["verdict"])])
    return found


def _records(count: int) -> str:
    return f"{count:,} record{'s' * (count != 1)}"


def _doubts(sentences: list[str]) -> list[str]:
    return [f"We could not confirm everything. {in_sites_words(one)}" for one in sentences]


def in_sites_words(sentence: str) -> str:
    """The ledger's sentences call a site a client, and its list of trained rows a manifest."""
    return re.sub(r"\b(?:[Cc]lient|manifest|rows?|purge)\b", lambda m: _WORDS[m[0]], sentence)


def _missed(matter: Matter) -> list[str]:
    case = matter.case
    kinds = {
        "near_matches": "with a similar identifier, or with the same content",
        "without_subject": "that name no person, so that we cannot tell whose they are",
    }
    found = [
        f"The request did not cover {_records(case[name])} {what}."
        for name, what in kinds.items()
        if case[name]
    ]
    if case["unmatched"] and matter.is_theirs:
        found.append(f"Of the identifiers that were given, {case['unmatched']:,} matched nothing.")
    return found


def _earlier_versions(case: Json, basis: Json) -> list[str]:
    if case["state"] != CaseState.REMOVED:
        return []
    if not basis["purged_at"]:
        until = f", until {day(basis['undo_until'])}" if basis["undo_until"] else ""
        return [f"We still keep the version of the model from before the request{until}."]
    if pending := listing(basis["purge_pending"]):
        return [f"These sites have yet to confirm that they deleted earlier versions: {pending}."]
    if awaits_recipe(basis):
        return [_RECIPE]
    return ["Some earlier versions of the model have yet to be deleted."]
