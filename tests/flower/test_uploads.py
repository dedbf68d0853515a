"""A real node whose upload is slow, and one that stops in the middle of it."""

import json
import math
import socket
import threading
import time
from contextlib import suppress

import pytest

from tests.flower.deployment import deployed
from tests.flower.processes import until

pytestmark = pytest.mark.slow


class Line:
    """A node's way to the server. All traffic halts once `budget` bytes have been uploaded."""

    def __init__(self, port):
        self.budget = self.bytes_per_second = math.inf
        self.uploaded = 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def _accept(self, port):
        with suppress(OSError):
            while True:
                node = self.listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", port))
                for way in ((node, server, True), (server, node, False)):
                    threading.Thread(target=self._pass_on, args=way, daemon=True).start()

    def _pass_on(self, source, sink, is_upload):
        with suppress(OSError), source:
            while data := source.recv(2048):
                until(lambda: self.uploaded < self.budget)
                if is_upload:
                    self.uploaded += len(data)
                    time.sleep(len(data) / self.bytes_per_second)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def test_slow_upload_completes_and_a_stalled_one_holds_up_no_one_else(tmp_path, sites, monkeypatch):
    monkeypatch.setenv("no_proxy", "localhost,::1/128")
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1")
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    with deployed(tmp_path, {name: sites[name] for name in ("north", "south")}) as federation:

        def status(*request):
            return federation.ask("operator", "status", *(one["id"] for one in request))

        federation.start("server", model="mlp", image_size=8, method="analytic", audits="none")
        until(lambda: federation.is_ready("server"))
        kit = json.loads((path := federation.kit("south") / "kit.json").read_text())
        line = Line(kit["fleet_port"])
        path.write_text(json.dumps(kit | {"fleet_port": line.listener.getsockname()[1]}))
        for site in federation.files:
            federation.start(site)
        federation.trained()

        before = line.uploaded
        federation.ask("south", "forget", "subject:person-30", "--wait")
        size = line.uploaded - before
        line.bytes_per_second = size / 30
        assert federation.ask("south", "forget", "subject:person-31", "--wait")["status"] == "done"
        assert '"waiting"' not in (federation.state("server") / "events.jsonl").read_text()

        line.bytes_per_second, line.budget = math.inf, line.uploaded + size // 2
        stalled = federation.ask("south", "forget", "subject:person-29")
        until(lambda: line.uploaded >= line.budget)
        assert federation.ask("north", "forget", "subject:person-3", "--wait")["status"] == "done"
        assert status(stalled)["waiting_for"] == ["south"]
        assert "south" in status()["online"]  # so this did not wait for Flower to give it up
        line.budget = math.inf
        until(lambda: status(stalled)["status"] == "done", pause=1)
        line.listener.close()
