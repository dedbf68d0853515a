"""Print what an image needs besides fedforget, so that a change of its code reuses that layer.

Usage: python requirements.py server|client EXTRAS
"""

import re
import sys
import tomllib
from pathlib import Path

# For the console, the report's plots and the server's other services.
OF_THE_SERVER = {"grpcio-reflection", "matplotlib", "prometheus-client", "python-multipart"}

role, chosen = sys.argv[1], filter(None, sys.argv[2].replace(" ", "").split(","))
project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras, lines = project["optional-dependencies"], list(project["dependencies"])
for name in chosen:
    if name not in extras.keys() - {"dev"}:
        sys.exit(f"There is no extra {name}. EXTRAS takes: {', '.join(extras.keys() - {'dev'})}.")
    lines += extras[name]
for line in lines:
    if role == "server" or re.split(r"[^\w-]", line)[0] not in OF_THE_SERVER:
        print(line.replace("flwr[simulation]", "flwr"))  # which would bring Ray
