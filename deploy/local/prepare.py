"""Provision the local federation once, and give each of its two sites half of the writers.

Usage: prepare.py DIRECTORY OWNER_UID
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from unlearning.data.opening import open_source

root, owner, sites = Path(sys.argv[1]), int(sys.argv[2]), ("north", "south")
if not (root / "kits/server/kit.json").exists():
    writers, lines = open_source("writers"), {site: ["path,label,subject"] for site in sites}
    images = np.concatenate(list(writers.decode(np.arange(len(writers.ids)), 8)))
    for number, (label, person) in enumerate(zip(writers.labels, writers.subjects, strict=True)):
        site = sites[int(person.removeprefix("person-")) % 2 - 1]  # the odd ones are in the north
        Image.fromarray(images[number, 0]).save(root / "data" / site / f"{number}.png")
        lines[site].append(f"{number}.png,{label},{person}")
    for site, own in lines.items():
        (root / "data" / site / "people.csv").write_text("\n".join(own) + "\n")
    provision = ["provision", "--server", "server", "--client", *sites, "--out", root / "kits"]
    subprocess.run([sys.executable, "-m", "fedforget", *provision], check=True)
for path in root.rglob("*"):
    os.chown(path, owner, owner)
