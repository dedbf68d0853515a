import csv
import io
from pathlib import Path

import pytest

from fedforget.bench import tables
from fedforget.bench.comparison import Cell, read_trainings
from unlearning.registry import METHODS

PROTOCOLS = sorted((Path(__file__).parents[2] / "benchmarks/protocols").glob("*.toml"))


def test_shipped_protocols_are_valid_and_cover_every_method():
    plans = {path.stem: read_trainings(path, Path()) for path in PROTOCOLS}
    for paper in ("fused", "fedwiper", "foul", "fucrt", "sata"):
        assert {f"{paper}-two-core", f"{paper}-full"} <= set(plans)
    run = [plan for name, plan in plans.items() if "full" not in name]
    assert {cell.method for plan in run for one in plan for cell in one.cells} == set(METHODS)


def test_methods_share_a_training_where_they_can(tmp_path):
    path = tmp_path / "a.toml"
    path.write_text(
        'methods = ["fused", "fucrt", "federaser", "fedrecovery", "safa", "sata", "analytic"]\n'
        'targets = ["class:3", "client:0"]\nseeds = [0, 1]\n'
    )
    plan = read_trainings(path, tmp_path)
    assert [one.settings["method"] for one in plan] == ["fedrecovery", "sata", "analytic"] * 2
    assert [len(one.cells) for one in plan] == [5, 2, 2] * 2
    path.write_text(path.read_text() + "[settings]\nrounds = 3\n")
    assert {one.key for one in plan}.isdisjoint(one.key for one in read_trainings(path, tmp_path))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('methods = ["fused"]', "targets: Field required"),
        ('methods = ["fuse"]\ntargets = ["class:3"]', "Unknown method"),
        ('methods = ["fucrt"]\ntargets = ["client:0"]', "serves none"),
        ('methods = ["fused"]\ntargets = ["3"]', "starts with its kind"),
        ('methods = ["fused"]\ntargets = ["class:3"]\nseed = 1', "seed: Extra"),
        ('methods = ["fused"]\ntargets = ["class:3"]\nsettings.round = 1', "Did you mean rounds"),
        ('methods = ["fused"]\ntargets = ["class:3"]\nsettings.data = "nowhere"', "no data at"),
        ('methods = ["fused"]\ntargets = ["class:11"]', "Unknown class"),
    ],
)
def test_bad_file_is_refused_before_any_run(text, words, tmp_path, command):
    (tmp_path / "a.toml").write_text(text)
    assert words in command("bench", tmp_path / "a.toml", "--out", tmp_path / "out", status=2).err
    assert not (tmp_path / "out").exists()


def test_tables_give_mean_and_spread_and_keep_names_inert():
    def stored(fa):
        cost = {"seconds": 2, "bytes_up": 1, "bytes_down": 1, "flops": 5}
        metrics = {
            "unlearned": {"fa": fa, "ra": 80},
            "retrain": {"fa": 0, "ra": 82, **cost, "seconds": 8},
        }
        return {
            "request": {
                **cost,
                "metrics": metrics,
                "audit": {"verdict": "detected"},
                "error": "=1+1",
            }
        }

    rows = [
        tables.row(Cell("a", "class:x|<b>", "fused", seed, ""), stored(fa))
        for seed, fa in enumerate((2, 4))
    ]
    assert [(row["distance"], row["time_share"]) for row in rows] == [(2, 25), (3, 25)]
    text = tables.as_markdown(rows)
    assert "| fused | 3.0 ± 1.4 | 0.0 ± 0.0 |" in text
    assert r"x\|\<b\>" in text
    assert next(csv.DictReader(io.StringIO(tables.as_csv(rows))))["error"] == "'=1+1"
