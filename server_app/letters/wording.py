"""What a letter says. Only a case that is erased may be called so."""

import re
from collections.abc import Sequence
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
_AS_GIVEN = (
    "The answer holds for that day, and for the identifier as it was given to us. It does not "
    "cover records under another identifier, so tell us if it may have been mistyped. Any that "
    "are collected later under this one will not be trained on."
)
_OF_ALL_MODELS = (_AS_GIVEN, _COPIES, _OWN_FILES, _ENTRY)
_TITLES = {  # for several models
    CaseState.WAITING: "We have received the request",
    CaseState.FAILED: "The request has not been carried out in every model",
    CaseState.INEXACT: "The records have not been removed from every model yet",
    CaseState.REMOVED: "The records have been removed from the current models",
    CaseState.WRITTEN_OFF: "The records have been removed from the current models",
    CaseState.ERASED: "The records have been erased from all our models",
    CaseState.NOTHING_HELD: "Our models hold nothing under this identifier",
    CaseState.NO_MATCH: "The request matched nothing",
    CaseState.WITHDRAWN: "The request was withdrawn",
}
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


def wording(case: Json, matters: Sequence[Matter], later: Sequence[str]) -> Wording:
    """There is a matter for each model, and the `later` ones were added after the request."""
    is_alone = len(matters) == 1 and not later
    models = "a machine-learning model" if is_alone else "our machine-learning models"
    request = the_request(case, f"to remove {matters[0].records} from {models}")
    if is_alone:
        own = _of_one_model(matters[0])
        return Wording(own.title, request | own.sections)
    sections = dict(request)
    common: list[str] = []
    for matter in matters:
        own = _of_one_model(matter)
        said = [paragraph for some in own.sections.values() for paragraph in some]
        common += [paragraph for paragraph in said if paragraph in _OF_ALL_MODELS]
        heading = f"The model “{matter.case['model_name']}”: {own.title[0].lower()}{own.title[1:]}"
        sections[heading] = [paragraph for paragraph in said if paragraph not in _OF_ALL_MODELS]
    if later:
        sections["Later models"] = [
            f"We have added these models since: {listing(later)}. They have never learnt from "
            "the records, and never will."
        ]
    sections |= {"What remains": list(dict.fromkeys(common))} if common else {}
    is_partial = case["near_matches"] or case["without_subject"] or case["unmatched"]
    caveat = ", but others may remain" if is_partial and case["guarantee"] == "exact" else ""
    return Wording(_TITLES[case["state"]] + caveat, sections)


def the_request(case: Json, wish: str) -> Sections:
    asked = [f"On {day(case['received_at'])} we received a request {wish}."]
    if case["extension"]:
        until = day(case["deadline"])
        asked.append(f"We have extended its deadline to {until}. The reason: {case['extension']}")
    return {"The request": asked}


def _of_one_model(matter: Matter) -> Wording:
    state = matter.case["state"]
    if state == CaseState.WITHDRAWN:
        return _withdrawn(matter)
    if matter.basis is None:
        return _unserved(matter)
    if state == CaseState.NOTHING_HELD:
        return _nothing_held(matter, matter.basis)
    if matter.basis.get("retired"):
        return _retired(matter, matter.basis)
    return (_inexact if state == CaseState.INEXACT else _removed)(matter, matter.basis)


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
    if matter.case["retired"]:
        outcome = ["We have retired this model."]
    elif matter.basis and matter.is_own:
        outcome = ["We have not taken the removal back from this model."]
    elif matter.basis:
        outcome.append("Another request covers the same records, and that one stands.")
        outcome.append(STRENGTHS[matter.basis["guarantee"]])
    else:
        outcome.append(
            "What the model had learnt from these records is still in it, unless another request "
            "has removed them."
        )
    return Wording("The request was withdrawn", {"Where it stands": outcome})


def _nothing_held(matter: Matter, basis: Json) -> Wording:
    title = "The model holds nothing under this identifier"
    if not matter.searched:
        found = "No site that the request concerns gives its records to this model."
        return Wording(title, {"What we found": [found, *_doubts(basis["unconfirmed"])]})
    found = (
        f"On {day(matter.case['served_at'])} we asked every site that the request concerns: "
        f"{listing(matter.searched)}. Each confirmed that it has no such record, neither in the "
        "data that it provides for the model nor among the records that the model is trained on. "
        "So there was nothing to remove."
    )
    covers = [_AS_GIVEN, *_doubts(basis["unconfirmed"]), _OWN_FILES, _ENTRY]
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


def _retired(matter: Matter, basis: Json) -> Wording:
    case = matter.case
    is_erased = case["state"] == CaseState.ERASED
    done = "We have retired this model, and deleted every version of it that we kept."
    if is_erased:
        done += f" The sites have done so too, which was complete on {day(case['erased_at'])}."
    copies = [*_earlier_versions(case, basis), *unconfirmed_in_words(case["unconfirmed"])]
    title = "The model has been deleted" if is_erased else "The model has been retired"
    return Wording(title, {"What we did": [done], "What remains": [*copies, _COPIES, _ENTRY]})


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
        if basis.get("retired"):
            return ["The sites have yet to delete it."]
        until = f", until {day(basis['undo_until'])}" if basis["undo_until"] else ""
        return [f"We still keep the version of the model from before the request{until}."]
    if pending := listing(basis["purge_pending"]):
        return [f"These sites have yet to confirm that they deleted earlier versions: {pending}."]
    if awaits_recipe(basis):
        return [_RECIPE]
    return ["Some earlier versions of the model have yet to be deleted."]
