"""Files that repeat what the code says must agree with it."""

import graphlib
import re
import subprocess
import sys
import tomllib
import warnings
from collections import Counter
from contextlib import closing
from pathlib import Path

import flwr
import grimp
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from fedforget.flower.patching import patch
from fedforget.launcher import bundle
from server_app.ledger.database import FORMAT, Ledger
from server_app.ledger.tables import Table
from tests import generated
from unlearning.errors import WorkError
from unlearning.protocol.steps import STEPS, function_of
from unlearning.recipes.configuration import all_keys
from unlearning.registry import METHODS

ROOT = Path(__file__).parent.parent


def test_generated_parts_are_those_of_the_code():
    for path, text in generated.files().items():
        assert path.read_text() == text, "run: make reference"


def test_no_import_circle_even_for_types():
    graph = grimp.build_graph(*bundle.PACKAGES, "fedforget", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len([*graphlib.TopologicalSorter(imports).static_order()]) == len(imports) > 200


def test_flower_app_is_the_one_that_the_launcher_builds():
    app = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    assert app["components"] == bundle.COMPONENTS
    assert app["fab-include"] == [f"/{package}/**" for package in bundle.PACKAGES]


def test_docs_list_every_setting_and_method():
    pages = [ROOT / "docs/settings.md", *(ROOT / "docs/methods").glob("[a-z]*.md")]
    rows = re.findall(
        r"^\| `([\w.-]+)` \|", "".join(page.read_text() for page in pages), re.MULTILINE
    )
    assert sorted(rows) == sorted(all_keys())
    assert all(f"`{name}`" in (ROOT / "README.md").read_text() for name in METHODS)


def test_stubs_are_those_of_the_proto(tmp_path):
    outputs = [f"--{kind}_out={tmp_path}" for kind in ("python", "pyi", "grpc_python")]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs]
    subprocess.run([*protoc, "server_app/service/v1/requests.proto"], cwd=ROOT, check=True)
    generated = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(generated) == 3
    for path in generated:
        assert path.read_text() == (ROOT / path.relative_to(tmp_path)).read_text(), (
            "run: make stubs"
        )


def test_migrations_build_the_tables_of_the_code(tmp_path):
    with closing(Ledger(tmp_path / "ledger.db")) as ledger, ledger.read() as session:
        context = MigrationContext.configure(session.connection())
        with warnings.catch_warnings(action="ignore"):  # about indexes on expressions
            differences = compare_metadata(context, Table.metadata)
        assert [one for one in differences if one[0] != "remove_index"] == []  # it has more indexes
        assert context.get_current_revision() == str(FORMAT)


def sources():
    packages = (*bundle.PACKAGES, "fedforget")
    return [path for package in packages for path in (ROOT / package).rglob("*.py")]


def test_no_folder_is_crowded():
    assert max(Counter(path.parent for path in sources()).values()) <= 18


def test_only_the_registry_names_the_analytic_method():
    others = (path for path in sources() if "analytic" not in str(path.relative_to(ROOT)))
    naming = [path.name for path in others if "analytic" in path.read_text().lower()]
    assert naming == ["registry.py"]


def test_every_step_has_its_function():
    assert all(callable(function_of(step)) for step in STEPS)


def test_patch_of_a_name_that_flower_has_lost_is_refused():
    with pytest.raises(WorkError, match="flwr has no renamed"):
        patch(flwr, "renamed", None)
    assert not hasattr(flwr, "renamed")
