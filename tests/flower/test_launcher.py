import ipaddress
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import fedforget
from fedforget.launcher import processes
from tests.flower.processes import (
    COMMAND,
    alive,
    descendants,
    install,
    lasting_port,
    server_app,
    until,
)

ROOT = Path(__file__).parents[2]
WITH_RAY = (  # as on macOS
    "from fedforget.cli.main import main; from fedforget.launcher import simulation\n"
    "simulation.can_fork = lambda: False; main()"
)


@pytest.mark.parametrize("workers", ["forked", pytest.param("ray", marks=pytest.mark.slow)])
def test_installed_wheel_runs_the_main_job_on_loopback_and_leaves_nothing(workers, tmp_path):
    installed, work = tmp_path / "installed", tmp_path / "any directory"
    install(ROOT, installed)
    work.mkdir()
    bare = {name: value for name, value in os.environ.items() if name not in processes.QUIET}
    command = [sys.executable, "-P", "-c", WITH_RAY] if workers == "ray" else []
    process = subprocess.Popen(
        [*(command or [installed / "bin/fedforget"]), "run", "--json"],
        cwd=work,
        env=bare | {"PYTHONPATH": str(installed)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    seen, hosts, homes, names = set(), set(), set(), set()

    def watch():
        seen.update(descendants(process))
        for child in alive(seen):
            with suppress(psutil.Error):
                names.add(child.name())
                homes.add(child.environ().get("RAY_TMPDIR"))
                hosts.update(a.ip for c in child.net_connections() for a in (c.laddr, c.raddr) if a)
        return process.poll() is not None

    until(watch)
    out, err = process.communicate()
    assert process.returncode == 0, err
    assert "The data is the built-in set `writers`" in err
    assert len(seen) > 5
    assert ("raylet" in names) == (workers == "ray")
    assert not alive(seen)
    assert not any(Path(home).exists() for home in homes - {None})
    addresses = {ipaddress.ip_address(host.removeprefix("::ffff:")) for host in hosts}
    assert bool(addresses) == (workers == "ray")  # Flower itself is on a Unix socket
    assert all(address.is_loopback for address in addresses), addresses

    summary, (state,) = json.loads(out), work.glob("fedforget-runs/*")
    (request,) = summary["requests"]
    assert request["target"].startswith("subject:")
    assert request["erased"] and request["audit"]["verdict"] == "exact"
    assert request["metrics"]["unlearned"]["ra"] > 90
    assert (
        summary
        == json.loads((state / "summary.json").read_text())
        == fedforget.connect(state).status()
    )


@pytest.mark.slow
def test_plain_flwr_run(tmp_path, federate, data):
    home, state = processes.private_directory(), tmp_path / "plain"
    config = f"state='{state}' data='{data}' model='mlp' image-size=8 rounds=3"
    config += " forget='class:one' method='fused' fused.rounds=2 max-drop=100"
    command = [
        "env",
        f"FLWR_LOCAL_SUPERLINK_HTTP_API_PORT={lasting_port()}",
        "flwr",
        "run",
        str(ROOT),
    ]
    options = [
        "--stream",
        "-c",
        config,
        "--federation-config",
        "num-supernodes=3 client-resources-num-cpus=1",
    ]
    with processes.kept([*command, *options], home, owns_home=True):
        until(lambda: "Report: " in (log := (home / "flower.log").read_text()) or "Error" in log)
        log = (home / "flower.log").read_text()
    assert "Forgetting" in log and "Guarantee: reversible" in log and '{"' not in log, log
    expected = federate(classes="", fused__rounds=2).forget("class:one")["model_after"]
    assert json.loads((state / "summary.json").read_text())["model"] == expected


@pytest.mark.slow
def test_error_of_the_server_is_the_commands_error(tmp_path):
    finished = subprocess.run(
        [*COMMAND, "run", "forget=subject:nobody"], cwd=tmp_path, capture_output=True, text=True
    )
    assert finished.returncode == 2
    assert "matches no data" in finished.stderr
    assert not any(words in finished.stderr for words in ("Traceback", "nobody", "Training"))
    assert not list(tmp_path.glob("fedforget-runs/*"))


@pytest.mark.slow
def test_run_that_can_never_start_is_reported_with_its_cause(tmp_path):
    (tmp_path / "uvicorn.py").write_text("raise ImportError('this installation is broken')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    finished = subprocess.run(
        [*COMMAND, "serve"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 1
    assert "died 4 times" in finished.stderr
    assert "this installation is broken" in finished.stderr


def test_nothing_outlives_a_killed_launcher(tmp_path):
    state = tmp_path / "state"
    process = subprocess.Popen([*COMMAND, "serve", f"state={state}", "listen=127.0.0.1:0"])
    try:
        until(lambda: server_app(process, state))
        started = descendants(process)
    finally:
        process.kill()
        process.wait()
    assert until(lambda: not alive(started), seconds=30)
