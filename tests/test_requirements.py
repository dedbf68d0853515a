"""pyproject.toml names all that the code imports, with bounds that can be installed."""

import ast
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fedforget.launcher.bundle import PACKAGES
from tests.requirements import ROOT, declared, lower_bound


def imported_in(directories):
    for path in (path for name in directories for path in (ROOT / name).rglob("*.py")):
        if path.parent.name == "flare_job":  # its benchmark installs that peer apart
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


@pytest.mark.parametrize(
    ("directories", "development"),
    [([*PACKAGES, "fedforget"], False), (["tests", "benchmarks"], True)],
)
def test_every_import_is_declared(directories, development):
    names = {canonicalize_name(requirement.name) for requirement in declared(development)}
    provided = {
        module
        for module, providers in metadata.packages_distributions().items()
        if names.intersection(map(canonicalize_name, providers))
    }
    own = {*PACKAGES, "fedforget", *directories}
    assert set(imported_in(directories)) - sys.stdlib_module_names - own - provided == set()


def test_flower_accepts_each_lower_bound():
    bounds = {canonicalize_name(one.name): lower_bound(one) for one in declared()}
    flowers = {canonicalize_name(r.name): r for r in map(Requirement, metadata.requires("flwr"))}
    shared = sorted(bounds.keys() & flowers.keys())
    assert [name for name in shared if bounds[name] not in flowers[name].specifier] == []
