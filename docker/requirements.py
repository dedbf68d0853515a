"""Print what the images need besides fedforget, so that a change of its code reuses that layer."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = (own for name, own in project["optional-dependencies"].items() if name != "dev")
print(*project["dependencies"], *(one for own in extras for one in own), sep="\n")
