"""Store a release's examples, when a format has changed: python -m tests.stored.write RELEASE"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import fedforget
from fedforget.deploy.provisioning import provision
from tests.stored import HERE, TINY, base_digests, federation, write_tables
from tests.support import surface
from tests.support.rig import OPERATOR

# One for each way of training, since each keeps other things besides the model.
TRAININGS = ("fused", "fedwiper", "analytic", "sata", "foul", "federaser", "fats")
_NOT_STORED = ("events.jsonl", "reserve", "*.lock", "lock")


def write_federation(directory, method):
    """It ends with one request purged, one that can be undone, and one queued."""
    write_tables(directory)
    settings = {"rounds": 2, "undo_hours": -1, "max_drop": 100, "audits": "none", "min_count": 2}
    settings |= {"sata__lambda": 0.1, "foul__width": 4, "fedwiper__shards": 2, "fats__draws": 3}
    rig = federation(directory, method=method, model=TINY, **settings)
    rig.drain()
    rig.forget("subject:north-person-1", "north", method="" if method == "fused" else "retrain")
    rig.purge()
    standing = rig.forget("client:west")
    rig.submit("subject:south-person-2", "south", method="retrain")
    (directory / "receipt.json").write_text(json.dumps(rig.desk.receipt(OPERATOR, standing["id"])))
    rig.close()
    stored = fedforget.connect(directory / "server")
    stored.export(directory / "model", unconfirmed=True)
    exported = fedforget.load(directory / "model", allow=TINY)
    outputs = exported(exported.prepare([directory / "north.csv"])).tolist()
    expected = {"status": stored.status(), "outputs": outputs}
    (directory / "expected.json").write_text(json.dumps(expected))


def archive(path, write):
    with tempfile.TemporaryDirectory() as name:
        write(Path(name))
        for pattern in _NOT_STORED:
            for file in Path(name).rglob(pattern):
                file.unlink()
        shutil.make_archive(str(path), "zip", name)


if __name__ == "__main__":
    (release := HERE / sys.argv[1]).mkdir()
    for method in TRAININGS:
        archive(release / f"federation-{method}", lambda into, m=method: write_federation(into, m))
    archive(release / "kits", lambda into: provision(into, ["localhost"], ["north"]))
    (release / "bases.json").write_text(json.dumps(base_digests(), indent=2) + "\n")
    (release / "surface.txt").write_text(
        "".join(f"{line}\n" for line in sorted(surface.promises()))
    )
