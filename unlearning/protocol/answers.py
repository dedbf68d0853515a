"""The answer to a request for access, in words for the terminal, the console and the letter."""

from unlearning.errors import listing
from unlearning.protocol.documents import CaseState, Json


def answer_in_words(found: Json) -> list[str]:
    """Of one of a case's `models`."""
    if found["state"] != CaseState.ANSWERED:
        return ["There is no answer for this model yet."]
    if found["retired"]:
        rest = " Some party may still keep a copy." if found["earlier"] else ""
        return [f"This model is retired.{rest}"]
    lines = [_learnt(found), *filter(None, [_remains(found["earlier"])])]
    others = {
        "untrained": "Further records under this identifier, which it is not trained on",
        "near_matches": "Records with a similar identifier or the same content, not counted here",
        "without_subject": "Records that name no person, so that nobody can tell whose they are",
    }
    return lines + [f"{what}: {found[name]:,}." for name, what in others.items() if found[name]]


def _learnt(found: Json) -> str:
    if not (count := found["samples"]):
        return "It is not trained on any record under this identifier."
    places = listing(f"{rows:,} at {site}" for site, rows in found["holders"].items())
    return (
        f"It has learnt from {count:,} record{'s' * (count != 1)} under this identifier: {places}."
    )


def _remains(earlier: Json | None) -> str | None:
    if earlier is None:
        return None
    which = "records" if earlier["surely"] else "records that may include some"
    lead = f"An earlier request concerned {which} under this identifier."
    if earlier["in"] == "model":
        return f"{lead} What the model learnt from those stays in it until it is trained again."
    return f"{lead} They have left the current model, but some earlier version is still kept."
