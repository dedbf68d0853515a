"""Keeping what one site has said, such as its paths and counts, from the others."""

import re

from server_app.service.tokens import Caller
from unlearning.protocol.advice import with_texts
from unlearning.protocol.documents import Json

_WITHHELD = "That site and the operator have been told why."


def shown_to(caller: Caller, document: Json) -> Json:
    """Whatever comes from a client is one line that begins with its name (`from_client`)."""
    if caller.client is None:
        return document
    others = re.compile(rf"(Client (?!{re.escape(caller.client)}: )[^\n]+?: )[^\n]*")
    shown: Json = with_texts(document, lambda text: others.sub(rf"\1{_WITHHELD}", text))
    # Only the operator can retrain, or write a client off.
    for one in (shown, *shown.get("requests", ()), *shown.get("cases", ())):
        parts = one["models"].values() if isinstance(one.get("models"), dict) else ()
        for part in (one, *parts):
            part.update({"advice": None} if "advice" in part else {})
    return shown
