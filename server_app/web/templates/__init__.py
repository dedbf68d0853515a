"""The console's Jinja templates. They are modules because a Flower bundle drops HTML files."""

from typing import Any

from jinja2 import DictLoader, Environment, StrictUndefined

from server_app.ledger.cases.steps import OUTCOMES
from server_app.letters.wording import STRENGTHS
from server_app.web.templates import (
    case,
    confirming,
    federation,
    forms,
    layout,
    lists,
    models,
    sheets,
    words,
)
from unlearning.protocol.documents import MAX_PAGE, MAX_SHEET_BYTES

_MODULES = (layout, lists, case, forms, sheets, confirming, federation, models)
_TEMPLATES = {name: text for module in _MODULES for name, text in module.TEMPLATES.items()}
_ENVIRONMENT = Environment(
    loader=DictLoader(_TEMPLATES), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_ENVIRONMENT.filters |= words.FILTERS
_ENVIRONMENT.globals |= {"meanings": STRENGTHS, "max_sheet": MAX_SHEET_BYTES, "max_page": MAX_PAGE}
_ENVIRONMENT.globals |= {"outcomes": OUTCOMES, "sheet_fields": words.SHEET_FIELDS, "reach": []}


def render(template: str, caller: object, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(who=caller, **values)  # Jinja has a `caller`
