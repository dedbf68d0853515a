"""The console's Jinja templates. They are modules because a Flower bundle drops HTML files."""

from typing import Any

from jinja2 import DictLoader, Environment, StrictUndefined

from server_app.letters.wording import STRENGTHS
from server_app.web.templates import federation, forms, layout, requests, words
from unlearning.protocol.documents import MAX_PAGE, MAX_SHEET_BYTES

_TEMPLATES = layout.TEMPLATES | requests.TEMPLATES | forms.TEMPLATES | federation.TEMPLATES
_ENVIRONMENT = Environment(
    loader=DictLoader(_TEMPLATES), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_ENVIRONMENT.filters |= words.FILTERS
_ENVIRONMENT.globals |= {"meanings": STRENGTHS, "max_sheet": MAX_SHEET_BYTES, "max_page": MAX_PAGE}


def render(template: str, caller: object, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(who=caller, **values)  # Jinja has a `caller`
