"""Kits whose states are on small disks that fill up."""

import os
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

from tests.flower.deployment import deployed
from tests.flower.processes import alive, server_app, until


@contextmanager
def small_disk(directory):
    directory.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=256m,mode=700", "tmpfs", directory]
    subprocess.run(mount, check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@contextmanager
def filled(directory, free):
    with (path := directory / "filler").open("wb") as file, suppress(OSError):
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(directory).free - free)
    yield
    path.unlink()


def test_request_waits_for_room_and_no_process_ends(tmp_path, sites):
    with ExitStack() as stack:
        for party in ("server", "north"):
            stack.enter_context(small_disk(tmp_path / f"state-{party}"))
        federation = stack.enter_context(deployed(tmp_path, {"north": sites["north"]}))
        state = federation.state("server")

        def status():
            return federation.ask("operator", "status", request["id"])

        federation.start_all(method="finetune", image_size=64, audits="none")
        federation.trained()
        federation.ask("operator", "purge")  # which leaves the SuperLink no room of its own
        until(lambda: federation.ask("operator", "status")["evaluation"], pause=1)  # it takes room
        processes = [server_app(federation.processes["server"], state)]
        processes += [federation.process("north", part) for part in ("supernode", "executor")]
        with filled(state, free=10**6):
            request = federation.ask("north", "forget", "subject:person-3")
            until(lambda: status()["status"] not in ("queued", "running"), pause=1)
            assert status()["status"] == "waiting"
            assert "disk is too full for Flower's SuperLink" in status()["error"]
            (state / "more").mkdir()
            with filled(state / "more", free=0), filled(federation.state("north"), free=0):
                time.sleep(75)  # Flower gives up a party after 60 s without a heartbeat
        until(lambda: status()["status"] == "done", pause=1)
        assert alive(processes) == processes
        assert "offline" not in federation.log("server")
