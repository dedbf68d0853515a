"""An evaluation as HTML for the report and the console, and as an export's model card."""

import re
from collections.abc import Sequence

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from unlearning.errors import listing
from unlearning.protocol.documents import Json
from unlearning.protocol.evaluations import evaluation_tables
from unlearning.settings import Settings

_SIDE = 200  # of a plot
_HTML = """\
{% for note in notes %}<p class="note card warn">{{ note }}</p>{% endfor %}
<div class="curves">
{% for title, across, up, end, points in curves %}
<figure><figcaption>{{ title }}</figcaption>
<svg viewBox="-44 -10 256 252" role="img" aria-label="{{ title }}"
  font-size="11" fill="currentColor">
<path d="M0 0V200H200M0 200L200 0" fill="none" stroke="#8a8f98"/>
<polyline points="{{ points }}" fill="none" stroke="#0072b2" stroke-width="2.5"/>
<g text-anchor="middle"><text y="214">0</text><text x="196" y="214">{{ end }}</text>
<text x="100" y="232">{{ across }}</text><text x="-16" y="4">{{ end }}</text>
<text transform="translate(-14 100) rotate(-90)">{{ up }}</text></g></svg></figure>
{% endfor %}
</div>
{% for title, columns, rows in tables %}
<table class="rows"><caption>{{ title }}</caption>
<thead><tr>{% for column in columns %}<th>{{ column }}</th>{% endfor %}</tr></thead><tbody>
{% for row in rows %}<tr><th scope="row">{{ row[0] }}</th>
{% for cell in row[1:] %}<td data-label="{{ columns[loop.index] }}">{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</tbody></table>
{% endfor %}
"""
_TEMPLATE = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True).from_string(
    _HTML
)
_AXES = {
    "roc": ("ROC curve", "1 − specificity", "Sensitivity"),
    "calibration": ("Calibration", "Predicted risk", "Observed rate"),
}


def as_html(evaluation: Json | None, for_engineers: bool = True) -> Markup:
    if evaluation is None:
        return Markup()
    curves = [(*_AXES[name], *_drawn(one)) for name, one in evaluation["curves"].items() if one]
    notes = evaluation["notes"]
    notes = (
        notes
        if for_engineers
        else [note.partition(": fedforget")[0].rstrip(".") + "." for note in notes]
    )
    return Markup(
        _TEMPLATE.render(notes=notes, curves=curves, tables=evaluation_tables(evaluation))
    )


def _drawn(points: Sequence[Sequence[float]]) -> tuple[float, str]:
    """Where its axes end, and the points within them. Rare risks get short axes."""
    end = next(one for one in (0.05, 0.1, 0.2, 0.5, 1) if max(map(max, points)) <= one)
    return end, " ".join(f"{_SIDE * x / end:.1f},{_SIDE * (1 - y / end):.1f}" for x, y in points)


def model_card(settings: Settings, digest: str, evaluation: Json | None) -> str:
    """In Markdown."""
    privacy = f"Each person is protected by noise, with ε = {settings.epsilon or 0:g}."
    facts = [
        f"Its digest is `{digest}`.",
        f"Its task is {settings.task}, and it was trained by the method {settings.method}.",
        *(
            [f"Its classes are: {_text(listing(settings.class_names, 50))}."]
            * bool(settings.class_names)
        ),
        *(
            [f"It reads the columns: {_text(listing(settings.features, 200))}."]
            * bool(settings.features)
        ),
        *([privacy] * bool(settings.epsilon)),
    ]
    lines = ["# Model card", "", *(f"- {fact}" for fact in facts), ""]
    lines += [
        "People may ask to be forgotten after this export. `fedforget check-export` says whether "
        "anyone has, and then it must be replaced. The figures below come from the rows that the "
        "sites held out, and may not hold elsewhere.",
        "",
    ]
    if evaluation is None:
        return "\n".join([*lines, "This model had no evaluation when it was exported.", ""])
    for note in evaluation["notes"]:
        lines += [f"> {_text(note)}", ""]
    for title, columns, rows in evaluation_tables(evaluation):
        lines += [f"## {_text(title)}", "", _row(columns), "|---" * len(columns) + "|"]
        lines += [*map(_row, rows), ""]
    return "\n".join(lines)


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_text, cells))} |"


def _text(text: str) -> str:
    """A name stays text."""
    return re.sub(r"[\\`*_\[\]<>|&!~#]", r"\\\g<0>", " ".join(text.split()))
