"""Every command in the docs is one that exists, and every link leads somewhere.

tests/flower/test_examples.py runs the pages that need nothing but this machine.
"""

import importlib.util
import re
import shlex
import sys
import types
from pathlib import Path

import pytest

from fedforget.arguments import gather_settings
from fedforget.deploy.node_settings import NodeSettings
from tests.support import surface
from unlearning.recipes.configuration import parse_settings
from unlearning.registry import METHODS, Entry

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "examples/README.md"]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def commands_in(page):
    text = page.read_text()
    blocks = "".join(re.findall(r"```(?:sh|console)\n(.*?)```", text, re.S)).replace("\\\n", " ")
    return re.findall(r"(?<![\w/-])fedforget ([a-z][^\n#&>]*)", blocks)


@each_page
def test_commands_and_their_settings_are_accepted(page):
    known = dict(surface.commands())
    for line in commands_in(page):
        name = next(name for name in known if f"{line} ".startswith(f"{name} "))
        given = known[name].make_context(name, shlex.split(line.removeprefix(name))).params
        settings = gather_settings(None, given.get("settings") or [])
        (NodeSettings.checked if "kits/clients" in line else parse_settings)(settings)


@each_page
def test_modules_and_targets_of_make_exist(page):
    text = page.read_text()
    for module in re.findall(r"python -m ([a-z_.]+[a-z])(?![.\w])", text):
        assert importlib.util.find_spec(module), module
    for target in re.findall(r"(?:^|`)make ([a-z-]+)", text, re.M):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text(), target


@each_page
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
            link
        )


@each_page
def test_source_files_that_are_named_exist(page):
    packages = "unlearning|strategies|client_app|server_app|fedforget|tests|docs"
    for path in re.findall(rf"`((?:{packages})/[a-z_0-9/.]*)`", page.read_text()):
        assert (ROOT / path).exists(), path


def test_every_page_and_benchmark_is_mentioned():
    everything = "".join(page.read_text() for page in PAGES)
    assert all(f"{page.name})" in everything for page in ROOT.glob("docs/**/*.md"))
    for path in [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("benchmarks/speed/*.py")]:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        mention = f"| `{path.stem}` |" if path.parent.name == "speed" else module
        assert "arguments(__doc__" not in path.read_text() or mention in everything, module


def test_method_in_the_guide_works(federate, monkeypatch):
    *parts, line = re.findall(r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.S)
    for name, code in zip(("unlearning.methods.shrink", "strategies.shrink"), parts, strict=True):
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        exec(code, vars(module))
    monkeypatch.setitem(METHODS, *eval(f"{{{line}}}", {"Entry": Entry}).popitem())
    rig = federate(method="shrink", shrink__factor=0.1, audits="none", min_count=3)
    request = rig.forget("class:one")
    assert request["rounds"] == 2
    assert request["metrics"]["unlearned"]["fa"] < request["metrics"]["original"]["fa"] - 50


def test_only_the_changelog_names_a_release():
    for page in PAGES:
        assert page.name == "CHANGELOG.md" or not re.search(r"[Rr]elease \d", page.read_text()), (
            page
        )
