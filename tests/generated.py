"""The parts of files that repeat what the code says. `make reference` writes them."""

import re
import textwrap
from pathlib import Path

from tests.support import surface
from unlearning.protocol.targets import KINDS
from unlearning.recipes.configuration import all_keys
from unlearning.registry import OWN_METHODS, load_method

ROOT = Path(__file__).parent.parent
BASELINES = "docs/methods/baselines.md"
PLURALS = {"client": "clients", "class": "classes", "subject": "people", "samples": "samples"}


def page_of(method):
    """Its own page, or the one that lists its settings, or else that of the baselines."""
    pages = sorted(ROOT.glob("docs/methods/*.md"), key=lambda page: page.stem != method)
    found = (p for p in pages if p.stem == method or f"| `{method}." in p.read_text())
    return next((str(page.relative_to(ROOT)) for page in found), BASELINES)


def row(name):
    method = load_method(name)
    cells = [
        f"[`{name}`]({page_of(name)})",
        "anything" if method.targets == KINDS else ", ".join(map(PLURALS.get, method.targets)),
        method.guarantee.replace("reversible", "reversible: suppressed, not erased"),
        method.preparation or "no",
        "yes" if method.needs_data else "no",
    ]
    return f"| {' | '.join(cells)} |\n"


def methods_table():
    baselines = [name for name in OWN_METHODS if page_of(name) == BASELINES and name != "retrain"]
    *others, last = (f"`{name}`" for name in baselines)
    sentence = f"The papers' [baselines]({BASELINES}) are here too: {', '.join(others)} and {last}."
    return (
        "| Method | Forgets | Guarantee | Prepared in training | Needs the forgotten data |\n"
        "|---|---|---|---|---|\n"
        + "".join(row(name) for name in OWN_METHODS if name not in baselines)
        + f"\n{textwrap.fill(sentence, 100, break_on_hyphens=False)}\n"
    )


def replaced(path, start, end, body):
    pattern = f"({re.escape(start)}).*?({re.escape(end)})"
    text, found = re.subn(pattern, lambda m: m[1] + body + m[2], path.read_text(), flags=re.S)
    assert found == 1, start
    return text


def files():
    readme, project = ROOT / "README.md", ROOT / "pyproject.toml"
    keys = "".join(f'{key} = ""\n' for key in all_keys())
    return {
        surface.PAGE: surface.page(),
        readme: replaced(readme, "<!-- methods -->\n", "<!-- end -->", methods_table()),
        project: replaced(project, "[tool.flwr.app.config]\n", "\n[tool.ruff]\n", keys),
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
