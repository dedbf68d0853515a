"""What people and tools write where an id is withheld or has been lost."""

import re
from collections.abc import Iterable

from unlearning.spelling import GAPS, plain

_WORDS = (
    r"anon|anonym(ous|e|i[sz]ed|isiert|ise)?|an[oó]nimo|de ?identified|pseudonymi[sz]ed"
    r"|unknown|unk|unidentified|unspecified|unassigned|unavailable|undisclosed|undefined"
    r"|unbekannt|inconnu|desconocido|redacted|deleted|removed|erased|forgotten|purged|withdrawn"
    r"|withheld|masked|hidden|suppressed|confidential|missing|blank|empty|none|null|nil|n ?a"
    r"|no ?(id|name|value|data)|not ?(known|available|applicable|given|recorded|provided)"
    r"|tbd|tbc|placeholder|dummy|x{3,}"
)
_AROUND = r"patient|subject|person|user|participant|customer|name|id|mrn|value|data|record|gdpr"
_IN_WORDS = re.compile(rf"(({_AROUND}) ?)*({_WORDS})( ?({_AROUND})| ({_WORDS}|x+))*")
# Of spreadsheets. In other languages the words differ, and the marks around them do not.
_ERROR = re.compile(r"#[¡¿]?[^\W\d][\w/ ]*[!?]|#(n/[adv]|nv|getting_data)|err:5\d\d")
_MASKED = re.compile(r"x+( x+)+")
_LONGEST = 60


def is_placeholder(text: str) -> bool:
    """In any letter case and with any punctuation. ANON017 is somebody."""
    if (folded := plain(text)) in GAPS or _ERROR.fullmatch(folded):
        return True
    words = " ".join(re.findall(r"[^\W_]+", folded))
    if len(words) > _LONGEST:
        return False
    return not words or bool(_IN_WORDS.fullmatch(words) or _MASKED.fullmatch(words))


def placeholders_among(texts: Iterable[str]) -> set[str]:
    """Most ids end in a digit, and of all placeholders only `Err:502` and its like do."""
    possible = {text for text in texts if not text[-1:].isdecimal() or ":" in text}
    return {text for text in possible if text and is_placeholder(text)}
