"""Store a release's examples: python -m tests.storing RELEASE

`tests/stored/write.py` stores one federation for each way of training. This adds one for each kind
of data, and one with noise, since a state depends on how its rows were read, hashed and encoded.
The last one has several models.
"""

import contextlib
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from PIL import Image

import fedforget
from tests.stored import HERE, SITES
from tests.stored.write import archive
from tests.support import small_hub
from tests.support.files import as_csv, write
from tests.support.rig import OPERATOR, Rig, enrol
from unlearning.models.text.tokenizing import CONTEXT, SCORED

_ROWS_OF_A_PERSON = 6
_QUICK = {"rounds": 2, "undo_hours": -1, "max_drop": 1e6, "audits": "none", "min_count": 2}
_ANALYTIC = {"method": "analytic", "model": "auto", "analytic__width": 32, "rounds": 1}


def _cells(chance, name, kind):
    return {
        "label": "xyz"[kind],
        "job": ("clerk", "Nurse", "pilot")[kind],
        "smokes": chance.choice(("yes", "no", "?", "")),
        "seen": f"2024-03-{chance.randint(1, 28):02}",
        "fee": f"€{chance.randint(1, 90)}",
    }


def _text(chance, name, kind):
    colour = ("red", "green", "blue")[kind]
    return {"label": "xyz"[kind], "note": f"A {colour} door, number {chance.randint(1, 999)}."}


def _image(chance, name, kind):
    Path("images").mkdir(exist_ok=True)
    colour = tuple(200 * (channel == kind) + chance.randint(0, 55) for channel in range(3))
    Image.new("RGB", (12, 9), colour).save(path := f"images/{name}.png")
    return {"label": "xyz"[kind], "path": path}


def _prompt(chance, name, kind):
    return {"prompt": f"{('sky', 'grass', 'snow')[kind]}?", "completion": chance.choice("abc")}


# By name: what makes a row, and the settings.
_EXAMPLES = {
    "cells": (_cells, _ANALYTIC),
    "texts": (_text, _ANALYTIC | {"text_column": "note"}),
    "images": (_image, _ANALYTIC | {"image_size": 8}),
    "prompts": (_prompt, {"method": "fedwiper", "fedwiper__shards": 2, "task": "generate"}),
    "noise": (_cells, _ANALYTIC | {"epsilon": 4, "secure_aggregation": True, "batch_hours": 0}),
}


def _nodes():
    return [{"client-id": site, "data": f"{site}.csv", "state": site} for site in SITES]


def federation(**settings):
    """The server and the sites in the working directory, so that no path of a machine is stored."""
    nodes = _nodes()
    if Path("kits").exists():
        nodes = [node | {"kit": f"kits/clients/{node['client-id']}"} for node in nodes]
    return Rig(Path("server"), nodes, start=False, **settings).open()


def outputs(exported):
    """The log-probabilities that an exported model gives to north's rows, or to some tokens."""
    model = fedforget.load(exported)
    if model.task == "generate":
        return model(torch.tensor([[range(8), [CONTEXT] + 7 * [SCORED]]]))
    return model(model.prepare(sorted(Path().glob("images/north-*")) or ["north.csv"]))


def _write_files(make_row):
    chance = random.Random(0)
    for site in SITES:
        rows = [
            {"id": f"{site}-{n}", "subject": f"{site}-person-{n // _ROWS_OF_A_PERSON}"}
            | make_row(chance, f"{site}-{n}", n % 3)
            for n in range(10 * _ROWS_OF_A_PERSON)
        ]
        write(Path(f"{site}.csv"), as_csv(rows))


def _write_example(make_row, settings):
    """It ends with a purged request that has a letter, and a later one that is not yet purged."""
    _write_files(make_row)
    if kind := {_text: "bert", _prompt: "gpt2"}.get(make_row):
        settings = settings | {"model": small_hub.token_model(Path("hub"), kind)}
    if "epsilon" in settings:
        enrol(_nodes(), Path("kits"), Path("server"))
    rig = federation(**_QUICK | settings)
    rig.drain()
    first = rig.forget("subject:north-person-1", "north")
    rig.purge()
    for number in range(21):  # enough for the first receipt to leave out their links
        rig.submit(f"subject:stranger-{number}", "west")
    rig.forget("subject:south-person-2", "south")
    Path("receipt.json").write_text(json.dumps(rig.api.receipt(OPERATOR, first["id"])))
    rig.close()
    shutil.rmtree("hub", ignore_errors=True)  # a state must do without it
    stored = fedforget.connect("server")
    stored.letter(first["id"], "letter.html", subject="north-person-1")
    stored.export("model", unconfirmed=True)
    expected = {"status": stored.status(), "outputs": outputs("model").tolist()}
    Path("expected.json").write_text(json.dumps(expected))


def _write_models():
    """One case is erased from three models, of which one is then retired. A lookup follows."""
    _write_files(_cells)
    rig = federation(**_QUICK | _ANALYTIC)
    rig.drain()
    rig.add_model("wiper", method="fedwiper", rounds=2, fedwiper__shards=2)
    rig.add_model("gone", analytic__width=16)
    first = rig.forget("subject:north-person-1", "north")
    rig.purge()
    rig.retire("gone")
    rig.lookup("south-person-2", "south")
    Path("receipt.json").write_text(json.dumps(rig.api.receipt(OPERATOR, first["id"])))
    rig.close()
    stored = fedforget.connect("server")
    stored.letter(first["id"], "letter.html", subject="north-person-1")
    stored.export("model", model="wiper")
    expected = {"models": stored.models(), "cases": stored.cases()}
    Path("expected.json").write_text(json.dumps(expected | {"outputs": outputs("model").tolist()}))


def _store(name, write, *arguments):
    def within(directory):
        with contextlib.chdir(directory):
            write(*arguments)

    archive(HERE / sys.argv[1] / name, within)


if __name__ == "__main__":
    subprocess.run([sys.executable, "-m", "tests.stored.write", sys.argv[1]], check=True)
    for name, example in _EXAMPLES.items():
        _store(f"data-{name}", _write_example, *example)
    _store("models", _write_models)
