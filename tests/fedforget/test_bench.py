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


def test_lists_of_values_make_an_experiment_for_each_combination(tmp_path):
    (path := tmp_path / "a.toml").write_text(
        'methods = ["fused"]\ntargets = ["class:3"]\n'
        "[settings]\nrounds = [2]\nlr = [0.1, 0.2]\nfused.rounds = [1, 5]\n"
    )
    plan = read_trainings(path, tmp_path)
    values = [(0.1, 1), (0.1, 5), (0.2, 1), (0.2, 5)]
    assert [(one.settings["lr"], one.settings["fused.rounds"]) for one in plan] == values
    assert plan[1].cells[0].experiment == "a lr=0.1 fused.rounds=5"


@pytest.mark.slow
def test_without_a_target_it_compares_trainings(tmp_path, command):
    (path := tmp_path / "a.toml").write_text(
        'clients = 2\nmethods = ["analytic"]\n[settings]\nanalytic.width = [64, 512]\n'
    )
    shown = command("bench", path, "--out", tmp_path / "out").out
    narrow, wide = csv.DictReader(
        io.StringIO((tmp_path / "out/results.csv").read_text("utf-8-sig"))
    )
    assert 50 < float(narrow["ta"]) < float(wide["ta"]) and narrow["verdict"] == ""
    assert "| a analytic.width=512 | analytic |" in shown


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('targets = ["class:3"]', "methods: Field required"),
        ('methods = ["fused"]\nsettings.lr = []', "one value or more"),
        ('methods = ["fused"]\nsettings.lr = [0.1, "fast"]', "lr"),
        (f'methods = ["fused"]\nsettings.rounds = {[*range(1, 1002)]}', "over 1,000"),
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
