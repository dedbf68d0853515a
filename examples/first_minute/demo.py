"""Train, forget a person, and show that the model is as if they had never been there."""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits

import fedforget

PERSON = "person-07"
SETTINGS = ["image-size=8", "compare=false", "--clients", "3", "--json"]


def write_images(folder: Path, without: str | None = None) -> Path:
    """The UCI digits as image files, with a made-up person for every 30 of them."""
    digits = load_digits()
    folder.mkdir()
    with (folder / "people.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label", "subject"])
        for number, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
            if (person := f"person-{number // 30:02}") != without:
                Image.fromarray((pixels * 15).astype("uint8")).save(folder / f"{number}.png")
                writer.writerow([f"{number}.png", label, person])
    return folder


def run(data: Path, state: Path, *more: str) -> dict:
    command = [sys.executable, "-m", "fedforget", "run", f"data={data}", f"state={state}"]
    finished = subprocess.run([*command, *SETTINGS, *more], capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stderr)
    return json.loads(finished.stdout)


Path("fedforget-runs").mkdir(exist_ok=True)
here = Path(tempfile.mkdtemp(prefix="demo-", dir="fedforget-runs"))
state = here / "state"

print(f"1. Three clients train on images of digits, and then {PERSON} asks to be forgotten.")
summary = run(write_images(here / "images"), state, f"forget=subject:{PERSON}", "undo-hours=0")
(request,) = summary["requests"]
before, after = (request["metrics"][model]["ta"] for model in ("original", "unlearned"))
print(
    f"   Their {request['samples']} training images left the model in {request['seconds']:.1f} s."
)
print(f"   Test accuracy: {before:.1f}% before, {after:.1f}% after.")

print(f"2. A second federation trains on files that never had {PERSON}.")
never = run(write_images(here / "other-images", without=PERSON), here / "other-state")
print(f"   Before forgetting: {request['model_before']}")
print(f"   After forgetting:  {request['model_after']}")
print(f"   Never had them:    {never['model']}")
if never["model"] != request["model_after"]:
    sys.exit("   The models differ, which is a fault.")
print("   The last two are the same model, bit for bit.")

with fedforget.connect(state) as federation:
    receipt = federation.receipt(request["id"])
(here / "receipt.json").write_text(json.dumps(receipt, indent=2))
events = fedforget.verify(here / "receipt.json", state / "receipts.pub")["events"]
print(f"3. The signed receipt is valid: {here / 'receipt.json'}")
print(f"   Guarantee: {events[0]['guarantee']}. Erased everywhere: {events[-1]['erased']}.")
print(f"4. The report has the evidence: {state / 'report.html'}")
