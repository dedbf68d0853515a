"""The README's first commands, and those that the product advises, as a user pastes them."""

import json
import re
import subprocess

import pytest

from tests.flower.processes import COMMAND, until
from tests.flower.test_examples import blocks, output_of


def pasted(line, directory):
    return output_of("bash -ec", f"exec 2>&1; {line}", directory)


def advised(text):
    return re.findall(r": (fedforget .*)", text)


def readme_commands(beginning):
    block = next(one for one in blocks("README.md", "sh") if one.startswith(beginning))
    return [line.partition("#")[0].strip() for line in block.splitlines()]


@pytest.mark.slow
def test_bare_run_erases_a_person(tmp_path):
    out = pasted("\n".join(readme_commands("fedforget run")), tmp_path)
    assert "built-in set `writers`" in out
    assert "forget subject:person-7" in out
    assert "It is erased" in out
    assert not advised(out)


@pytest.mark.slow
def test_bare_server_says_how_to_forget_a_person(tmp_path):
    start, *rest = readme_commands("fedforget serve")
    with (log := tmp_path / "log").open("w") as file:
        server = subprocess.Popen([*COMMAND, *start.split()[1:]], cwd=tmp_path, stderr=file)
    try:
        (command,) = until(lambda: advised(log.read_text()))
        assert "Guarantee: exact" in pasted(command, "/")
        assert "erased" in pasted("\n".join(rest), tmp_path)
    finally:
        server.terminate()
        server.wait()


def test_advice_of_a_run_that_has_ended_leads_to_erasure(tmp_path, federate):
    rig = federate(rounds=1, nodes=2, audits="none", undo_hours=0, reply_seconds=120)
    request = rig.forget("subject:person-3")
    rig.close()
    status = f"fedforget status {request['id']} --state {rig.directory}"
    (command,) = advised(pasted(status, tmp_path))
    pasted(command, tmp_path)
    assert json.loads(pasted(f"{status} --json", tmp_path))["erased"]
