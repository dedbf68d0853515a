"""The examples, the benchmark command and docs/your-data.md, as a user would run them."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter
from pathlib import Path

import pyarrow.parquet
import pytest

import fedforget
from fedforget.launcher import processes
from tests.flower.processes import COMMAND, descendants, install, lasting_port, serving, until
from tests.support import samples
from tests.support.cohorts import patient
from tests.support.files import as_csv, write

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def output_of(program, script, directory):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    options = {"cwd": directory, "env": os.environ | {"PATH": path}, "text": True}
    finished = subprocess.run([*program.split(), script], capture_output=True, **options)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.slow
def test_demo_shows_erasure_on_one_screen(tmp_path):
    out = output_of("python", EXAMPLES / "first_minute/demo.py", tmp_path)
    before, after, never = re.findall(r"sha256:\w+", out)
    assert before != after == never
    assert "Erased everywhere: True" in out
    assert (tmp_path / out.split()[-1]).exists()
    assert len(out.splitlines()) < 20


@pytest.mark.slow
def test_commands_of_your_data(tmp_path):
    here = shutil.copytree(EXAMPLES / "own_images", tmp_path / "examples/own_images")
    out = output_of("bash -ec", "".join(blocks("docs/your-data.md", "sh")), tmp_path)
    assert "Verdict: exact" in out
    assert "is valid" in out
    answers = re.findall(r"photos/(\w+)/\d+\.jpg: (\w+)", out)
    assert len(answers) > 2
    assert all(folder == answer for folder, answer in answers)
    for name in ("a.jpg", "b.png"):
        shutil.copy(next(here.glob("photos/*/*.jpg")), here / name)
    assert "probability" in output_of("python -c", *blocks("docs/your-data.md", "python"), here)


@pytest.mark.slow
def test_commands_of_operating(tmp_path):
    (start, *rest), state = blocks("docs/operating.md", "sh"), tmp_path / "fedforget-state"
    with subprocess.Popen(
        [*COMMAND, *start.split()[1:], "listen=127.0.0.1:0"], cwd=tmp_path
    ) as server:
        try:
            until(
                lambda: (
                    (state / "ledger.db").exists() and fedforget.connect(state).status()["training"]
                ),
                pause=1,
            )
            assert "2 requests purged" in output_of("bash -ec", "".join(rest), tmp_path)
            assert (
                output_of("python -c", *blocks("docs/operating.md", "python"), tmp_path) == "True\n"
            )
            receipts = blocks("docs/operating.md", "console")[-1].replace("$ ", "")
            last = fedforget.connect(state).status()["requests"][-1]["id"]
            assert "is valid" in output_of("bash -ec", receipts.replace("ID", last), tmp_path)
        finally:
            server.terminate()


@pytest.mark.slow
def test_new_method_and_python_client(tmp_path, data, monkeypatch):
    assert len((EXAMPLES / "new_method/confuse.py").read_text().splitlines()) < 100
    install(EXAMPLES / "new_method", tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    state, settings = tmp_path / "state", {"method": "confuse", "confuse__rounds": 2, "data": data}
    with serving(state, 2, **samples.QUICK | settings, seed=samples.MANY_HELD_OUT) as (_, operator):
        until(lambda: operator.status()["training"], pause=0.5)
        out = subprocess.check_output(
            [sys.executable, EXAMPLES / "python_client/client.py", state], text=True
        )
        (request,) = operator.status()["requests"]
        assert "by confuse" in Path(operator.report(tmp_path / "r.html")["report"]).read_text()
        assert operator.retrain(wait=True)["upgraded"] == [request["id"]]
        until((state / "report.html").exists)
    assert "The receipt is valid: True" in out
    assert (request["method"], request["rounds"]) == ("confuse", 3)
    assert request["metrics"]["unlearned"]["fa"] < request["metrics"]["original"]["fa"] - 50


@pytest.mark.slow
def test_partitioner_of_flower_datasets_decides_the_clients(tmp_path, monkeypatch):
    """It installs that library from the package index."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    here = shutil.copytree(EXAMPLES / "flower_datasets", tmp_path / "example")
    write(here / "table.csv", as_csv([patient(number) for number in range(600)]))
    (commands,) = (one for one in blocks("docs/from-flower.md", "console") if "uv run" in one)
    out = output_of("bash -ec", commands.replace("$ ", ""), here)
    sizes = Counter(pyarrow.parquet.read_table(here / "sites.parquet")["site"].to_pylist())
    assert "4 clients" in out and "Verdict: exact" in out
    assert 0.7 * sizes["site-1"] < int(re.search(r"Samples: (\d+)", out)[1]) <= sizes["site-1"]


def log_of_flwr_run(app, ending, *options):
    home = processes.private_directory()
    port = f"FLWR_LOCAL_SUPERLINK_HTTP_API_PORT={lasting_port()}"
    command = ["env", port, "flwr", "run", str(app), "--stream", *options]
    with processes.kept(command, home, owns_home=True):
        log = home / "flower.log"
        until(lambda: re.search(f"{ending}|Error", log.read_text()))
        return log.read_text()


@pytest.mark.slow
def test_strategy_in_a_serverapp_of_ones_own():
    log = log_of_flwr_run(EXAMPLES / "own_serverapp", "Forgot")
    assert re.search(r"Forgot \d+ samples \(exact\).*'unlearned': {'fa': 0.0", log), log


def test_page_shows_the_patch_for_a_flower_app_and_it_is_short():
    patch = (EXAMPLES / "from_flower/forgetting.patch").read_text()
    assert blocks("docs/from-flower.md", "diff") == [patch]
    assert len(re.findall(r"^[-+](?!--|\+\+)", patch, re.M)) < 30


@pytest.mark.slow
def test_ordinary_flower_app_can_forget_once_it_is_patched(tmp_path, monkeypatch):
    app = shutil.copytree(EXAMPLES / "from_flower", tmp_path / "app")
    monkeypatch.setenv("HEARTBEATS", database := str(tmp_path / "beats.db"))
    subprocess.run([sys.executable, app / "make_database.py", database], check=True)
    two = "--federation-config", "num-supernodes=2 client-resources-num-cpus=1"
    log = log_of_flwr_run(app, "Strategy execution finished", *two)
    assert log.count("Received 2 results and 0 failures") == 5, log

    subprocess.run(["git", "apply", "forgetting.patch"], cwd=app, check=True)
    config = f"state='{tmp_path / 'state'}' forget='subject:1007'"
    log = log_of_flwr_run(app, "Result:", *two, "--run-config", config)
    assert "Result:" in log, log
    (request,) = fedforget.connect(tmp_path / "state").status()["requests"]
    assert (request["guarantee"], request["audit"]["verdict"]) == ("exact", "exact")
    assert request["samples"] > 5
    assert request["metrics"]["unlearned"]["ta"] > 80


@pytest.mark.slow
def test_simulation_spreads_over_two_ray_nodes(tmp_path, data, federate):
    def workers():
        found = [p for p in descendants(cluster) if "ClientAppActor" in "".join(p.cmdline()[:1])]
        return [p for p in found if p.io_counters().write_bytes > 2**16]

    command = [sys.executable, EXAMPLES / "ray_cluster/two_nodes.py"]
    cluster = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        options = ["--ray", cluster.stdout.readline().strip()]
        with serving(tmp_path / "state", 3, *options, data=data, **samples.QUICK) as (
            launcher,
            operator,
        ):
            until(lambda: operator.status()["phase"] != "starting", pause=1)
            request = operator.forget("class:one", wait=True)
            assert len({worker.ppid() for worker in workers()}) == 2
            assert not any("raylet" in child.name() for child in descendants(launcher))
        until(lambda: not workers())
    finally:
        cluster.terminate()
        cluster.wait()
    assert request["model_after"] == federate().forget("class:one")["model_after"]


@pytest.mark.slow
def test_benchmark_goes_on_after_it_is_killed(tmp_path, data):
    (plan := tmp_path / "small.toml").write_text(
        'clients = 2\nmethods = ["fused", "fucrt", "finetune"]\ntargets = ["class:one"]\n'
        f'[settings]\ndata = "{data}"\nmodel = "mlp"\nimage-size = 8\nrounds = 3\naudits = "none"'
    )
    command, out = [*COMMAND, "bench", plan, "--json", "--out", tmp_path / "out"], tmp_path / "out"
    with subprocess.Popen(command) as first:
        until(lambda: first.poll() is not None or list(out.glob("cells/*.json")))
        first.kill()
    (kept,) = ((path, path.stat().st_mtime_ns) for path in out.glob("cells/*.json"))
    second = subprocess.run(command, capture_output=True, text=True)
    assert second.returncode == 0, second.stderr
    assert "Training: round" not in second.stderr
    assert kept[0].stat().st_mtime_ns == kept[1]
    rows = json.loads(second.stdout)["rows"]
    assert [row["method"] for row in rows] == ["fused", "fucrt", "finetune"]
    assert len({(row["fa_before"], row["ra_retrain"]) for row in rows}) == 1
    assert all(row["flops"] > 0 for row in rows)
    assert all(
        (out / name).stat().st_size
        for name in ("results.csv", "results.md", "distance-and-cost.svg")
    )
    assert [path.read_text().count("t-SNE of") for path in out.glob("reports/*")] == [4] * 3
