"""What the letter on a request for access says."""

from server_app.letters.wording import Wording, the_request
from unlearning.protocol.answers import answer_in_words
from unlearning.protocol.documents import CaseState, Json
from unlearning.protocol.documents import day_in_words as day

_COVERS = (
    "The answer holds for that day, and for the identifier as it was given to us. Tell us if it "
    "may have been mistyped.",
    "Nothing has been changed or removed. You can ask us to remove your records from the models.",
    "This letter is about the models only. The records themselves, in each site's own systems, "
    "are a separate matter for that site.",
)


def access_wording(case: Json, records: str) -> Wording:
    sections = the_request(case, f"to say which of our models have learnt from {records}")
    if case["state"] == CaseState.WITHDRAWN:
        return Wording("The request was withdrawn", sections)
    if case["state"] != CaseState.ANSWERED:
        due = f"{'was' if case['overdue'] else 'is'} due by {day(case['deadline'])}"
        waiting = {"Where it stands": [f"We are still asking the sites. The answer {due}."]}
        return Wording("We have received the request", sections | waiting)
    sections["The request"].append(f"On {day(case['served_at'])} the sites had all answered.")
    for found in case["models"]:
        sections[f"The model “{found['model_name']}”"] = [" ".join(answer_in_words(found))]
    sections["What this covers"] = list(_COVERS)
    return Wording("What our models have learnt from your records", sections)
