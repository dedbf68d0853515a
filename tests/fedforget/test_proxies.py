"""Whatever the environment says of proxies, loopback is reached directly and the rest as asked."""

import os
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

import httpx
import pytest

from fedforget.launcher.processes import private_environment
from fedforget.launcher.proxies import adopt_proxy_variables
from tests.support.receiver import Receiver

ODD_ENTRIES = "localhost,::1/128,[::1],[::1]:80,fe80::/10, 10.0.0.0/8 *.local,a:b:c,<local>,http://"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    own = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    monkeypatch.setattr(os, "environ", own)


class Socks(BaseHTTPRequestHandler):
    """A SOCKS 5 proxy that answers in the place of any host, with that host's name."""

    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        self.host = self.rfile.read(self.rfile.read(5)[4] + 2)[:-2]
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        super().handle()

    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + self.host)


@pytest.mark.parametrize(
    "given",
    [
        {"no_proxy": ODD_ENTRIES},
        {"NO_PROXY": "::1/128", "http_proxy": "127.0.0.1:1"},
        {"ALL_PROXY": "socks5://127.0.0.1:1"},
        {"all_proxy": "socks://127.0.0.1:1/"},
        {"ALL_PROXY": "socks4://127.0.0.1:1", "https_proxy": "http://127.0.0.1:port"},
        {"no_proxy": "a,*", "http_proxy": "http://127.0.0.1:1"},
    ],
    ids=str,
)
def test_flowers_processes_reach_loopback(given, tmp_path):
    os.environ.update(given)
    os.environ.update(private_environment(tmp_path))
    with Receiver() as receiver:
        assert httpx.post(receiver.url, content=b"").status_code == 204


@pytest.mark.parametrize("scheme", ["socks5", "socks"])
def test_other_hosts_are_reached_through_the_proxy(scheme):
    with socketserver.TCPServer(("127.0.0.1", 0), Socks) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        address = f"{scheme}://127.0.0.1:{proxy.server_address[1]}"
        os.environ.update(ALL_PROXY=address, no_proxy=ODD_ENTRIES)
        adopt_proxy_variables()
        assert httpx.get("http://hub.test/").text == "hub.test"


def test_grpc_keeps_the_ranges_that_httpx_cannot_read(tmp_path):
    os.environ.update(no_proxy="fd00::/8,.example", https_proxy="http://127.0.0.1:1")
    adopt_proxy_variables()
    inherited = private_environment(tmp_path)
    assert inherited["no_proxy"] == "127.0.0.1,localhost,::1,.example"
    assert inherited["no_grpc_proxy"] == "127.0.0.1,localhost,::1,fd00::/8,.example"
    assert inherited["https_proxy"] == "http://127.0.0.1:1"


def test_unusable_proxy_is_named_once_and_not_bypassed(capsys):
    os.environ["ALL_PROXY"] = "socks4://user:secret@127.0.0.1:1"
    adopt_proxy_variables()
    adopt_proxy_variables()
    told = capsys.readouterr().err
    assert told.count("ALL_PROXY") == 1 and "secret" not in told
    assert httpx.URL(os.environ["ALL_PROXY"]).host.endswith(".invalid")
