"""Provision the local federation once, and give each of its two sites half of the digits.

Usage: prepare.py DIRECTORY OWNER_UID
"""

import os
import subprocess
import sys
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits

root, owner, sites = Path(sys.argv[1]), int(sys.argv[2]), ("north", "south")
if not (root / "kits/server/kit.json").exists():
    digits = load_digits()
    for number, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        path = root / "data" / sites[number % 2] / str(label) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 255 / 16).astype("uint8")).save(path)
    provision = ["provision", "--server", "server", "--client", *sites, "--out", root / "kits"]
    subprocess.run([sys.executable, "-m", "fedforget", *provision], check=True)
for path in root.rglob("*"):
    os.chown(path, owner, owner)
