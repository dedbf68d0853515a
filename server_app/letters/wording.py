"""What a letter says. Only a request that is erased may be called so."""

from dataclasses import dataclass
from datetime import datetime

from unlearning.errors import listing
from unlearning.protocol.documents import OPEN, SEEN_IN_WORDS, Json, Status, awaits_recipe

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
    "approximate": "The removal is approximate. We changed the model to lessen the influence of "
    "these records, but traces of them may remain in it.",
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


@dataclass
class Wording:
    title: str
    sections: dict[str, list[str]]  # paragraphs, by heading


def day(moment: str) -> str:
    date = datetime.fromisoformat(moment)
    return f"{date.day} {date:%B %Y}"


def wording(request: Json, records: str, entries: list[Json], is_theirs: bool) -> Wording:
    """`records` names the target. Without `is_theirs`, the request's counts cover others too."""
    asked = (
        f"On {day(request['received_at'])} we received a request to remove {records} from a "
        "machine-learning model."
    )
    if request["status"] == Status.DONE:
        return _served(request, asked, is_theirs)
    if request["nothing_held"]:
        return _nothing_held(asked, entries[0])
    if request["status"] in OPEN:
        title = "We have received the request"
        outcome = "We have not carried it out yet."
        outcome += _due(request)
    elif request["status"] == Status.FAILED:
        title = "The request has not been carried out"
        outcome = (
            "We could not complete it, and the model was not changed. This does not mean that we "
            "hold no such records."
        )
        if request["age_days"] is not None:
            outcome += _due(request)
    else:
        title = "The request was withdrawn"
        outcome = "Whatever the model had learnt from these records is still in it."
    return Wording(title, {"The request": [asked], "Where it stands": [outcome]})


def _due(request: Json) -> str:
    return f" It {'was' if request['overdue'] else 'is'} due by {day(request['deadline'])}."


def _nothing_held(asked: str, entry: Json) -> Wording:
    sites = listing(entry["confirmed_by"])
    found = (
        f"On {day(entry['time'])} we asked every site that the request concerns: {sites}. Each "
        "confirmed that it has no such record, neither in the data that it provides for the model "
        "nor among the records that the model is trained on. So there was nothing to remove."
    )
    limits = (
        "The answer holds for that day, and for the identifier as it was given to us. It does not "
        "cover records under another identifier. Any that are collected later under this one will "
        "not be trained on."
    )
    doubts = [f"We could not confirm everything. {one}" for one in entry.get("unconfirmed", ())]
    return Wording(
        "The model holds nothing under this identifier",
        {
            "The request": [asked],
            "What we found": [found],
            "What this covers": [limits, *doubts, _OWN_FILES, _ENTRY],
        },
    )


def _served(request: Json, asked: str, is_theirs: bool) -> Wording:
    exact = request["guarantee"] == "exact"
    count = request["samples"]
    done = f"We carried it out on {day(request['done_at'])}."
    if is_theirs and count:
        done += f" It concerned {_records(count)} that the model had learnt from."
    elif is_theirs and exact:
        done += " The model held nothing from these records, and will not learn from them."
    strength = [STRENGTHS[request["guarantee"]]]
    if (request.get("privacy") or {}).get("epsilon"):
        strength.append(_NOISE)
    strength += filter(None, [SEEN_IN_WORDS.get(request.get("server_saw", ""))])
    if not request["audit"].get("stale"):
        strength += filter(None, [_VERDICTS.get(request["audit"]["verdict"])])
    if request["erased"]:
        title = "The records have been erased from the model"
        done += " The earlier versions of the model that we kept have been deleted too."
    elif exact:
        title = "The records have been removed from the current model"
    else:
        title = "The records' influence on the model has been reduced"
    missed = _missed(request, is_theirs)
    if missed and exact:
        title += ", but others may remain"
    remains = [*missed, *_earlier_versions(request), _COPIES, _OWN_FILES, _ENTRY]
    return Wording(
        title,
        {
            "The request": [asked],
            "What we did": [done],
            "How strong the removal is": strength,
            "What remains": remains,
        },
    )


def _records(count: int) -> str:
    return f"{count:,} record{'s' * (count != 1)}"


def _missed(request: Json, is_theirs: bool) -> list[str]:
    kinds = {
        "near_matches": "with a similar identifier, or with the same content",
        "without_subject": "that name no person, so that we cannot tell whose they are",
    }
    found = [
        f"The request did not cover {_records(request[name])} {what}."
        for name, what in kinds.items()
        if request[name]
    ]
    if request["unmatched"] and is_theirs:
        found.append(
            f"Of the identifiers that were given, {request['unmatched']:,} matched nothing."
        )
    return found


def _earlier_versions(request: Json) -> list[str]:
    found = [f"We could not confirm everything. {one}" for one in request["unconfirmed"]]
    if request["erased"]:
        return found
    if not request["purged_at"]:
        until = f", until {day(request['undo_until'])}" if request["undo_until"] else ""
        return [f"We still keep the version of the model from before the request{until}.", *found]
    if pending := listing(request["purge_pending"]):
        return [
            f"These sites have yet to confirm that they deleted earlier versions: {pending}.",
            *found,
        ]
    if awaits_recipe(request):
        return [_RECIPE, *found]
    is_exact = request["guarantee"] == "exact"
    if is_exact and not found:
        return ["Some earlier versions of the model have yet to be deleted."]
    return found
