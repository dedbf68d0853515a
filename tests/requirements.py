"""Print each requirement of the package and its extras, pinned to its lower bound.

Usage: python -m tests.requirements PACKAGES_TO_LEAVE_OUT...
"""

import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent


def declared(development=False):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    lines = [line for name in extras if development or name != "dev" for line in extras[name]]
    return [Requirement(line) for line in dict.fromkeys([*project["dependencies"], *lines])]


def lower_bound(requirement):
    (version,) = (clause.version for clause in requirement.specifier if clause.operator == ">=")
    return version


if __name__ == "__main__":
    for requirement in declared():
        if requirement.name not in sys.argv[1:]:
            print(f"{requirement.name}=={lower_bound(requirement)}")
