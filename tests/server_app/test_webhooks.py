"""Notifications are stored with their change, and reach the receiver in order."""

import threading
import time
from contextlib import contextmanager
from email.utils import formatdate

import pytest
from standardwebhooks import WebhookVerificationError

from server_app.run_config import require_servable
from server_app.service import webhooks as module
from server_app.service.webhooks import Sender, webhooks
from tests.flower.processes import until
from tests.support.files import write
from tests.support.receiver import Receiver
from tests.support.rig import OPERATOR
from unlearning.errors import InputError
from unlearning.recipes.configuration import parse_settings


@contextmanager
def sending(rig, url):
    settings = parse_settings({"webhook-url": url})
    with webhooks(rig.state, rig.ledger, rig.server.events, settings) as rig.api.webhooks:
        yield


def types(rig, receiver):
    return [
        message["type"] for message in receiver.messages(rig.state.webhook_secret(receiver.url))
    ]


def test_each_end_and_each_new_model_is_told_once(clinic):
    with Receiver() as receiver, sending(clinic, receiver.url):
        request = clinic.forget("subject:P1", "north", reference="T-1")
        clinic.undo(clinic.forget("subject:P2", "north"))
        clinic.forget("subject:nobody", "north")
        clinic.forget("subject:p3", "north")
        clinic.api.cancel(OPERATOR, clinic.submit("subject:P4", "north"))
        clinic.grid.offline = {"south"}
        clinic.purge()
        clinic.write_off("south")
        clinic.forget("subject:p5", "north")
        clinic.grid.offline = set()
        clinic.drain()
        until(lambda: "request.erased" in types(clinic, receiver), 20)
    assert types(clinic, receiver) == [
        *("model.changed", "request.done") * 2,
        *("model.changed", "request.undone", "request.nothing_held", "request.failed"),
        *("request.cancelled", "request.failed", "request.erased"),
    ]
    model, done, *_ = receiver.messages(clinic.state.webhook_secret(receiver.url))
    assert model["data"] == {"model": request["model_after"], "name": "default"}
    assert (
        done["data"].items()
        >= {"id": request["id"], "reference": "T-1", "guarantee": "exact"}.items()
    )
    assert len(receiver.taken) == 11
    with pytest.raises(WebhookVerificationError):
        receiver.messages(write(clinic.directory / "other", "whsec_" + "A" * 44))


@pytest.mark.parametrize("status", [503, 307])
def test_nothing_is_lost_while_the_receiver_refuses_or_has_moved(status, clinic):
    with Receiver() as old, Receiver() as new:
        old.status = status
        with sending(clinic, old.url):
            clinic.forget("subject:P1", "north")
            (problem,) = until(lambda: clinic.status()["server_problems"], 20)
            assert f"status {status}" in problem
        clinic.forget("subject:P2", "north")
        with sending(clinic.open(), new.url):
            until(lambda: len(new.taken) == 4, 20)
    assert types(clinic, new) == ["model.changed", "request.done"] * 2
    assert {headers["webhook-id"] for _, headers in old.refused} == {new.taken[0][1]["webhook-id"]}


def problem_of(rig):
    (problem,) = until(lambda: rig.status()["server_problems"], 20)
    return problem


def test_dripping_answer_meets_one_deadline(clinic, monkeypatch):
    monkeypatch.setattr(module, "_ANSWER_SECONDS", 0.5)
    with Receiver() as receiver, sending(clinic, receiver.url):
        receiver.drips = True
        clinic.forget("subject:P1", "north")
        assert "no whole answer within 0.5 s" in problem_of(clinic)
        receiver.drips = False
        until(lambda: "request.done" in types(clinic, receiver), 20)


def test_receiver_that_is_gone_gets_nothing_until_the_next_start(clinic):
    with Receiver() as receiver:
        receiver.status = 410
        with sending(clinic, receiver.url):
            clinic.forget("subject:P1", "north")
            until(lambda: not clinic.api.webhooks[0].is_alive(), 20)
            assert "410" in problem_of(clinic) and "start the server again" in problem_of(clinic)
        assert len(receiver.refused) == 1
        receiver.status = 204
        with sending(clinic, receiver.url):
            until(lambda: types(clinic, receiver) == ["model.changed", "request.done"], 20)


def test_pause_is_as_long_as_the_receiver_asks_within_limits(clinic):
    asked = ["120", formatdate(time.time() + 1000, usegmt=True), "9" * 400, "soon", "-5", "0"]
    pauses = []

    class Recording(threading.Event):
        def wait(self, pause):
            pauses.append(pause)
            receiver.headers = {"retry-after": asked.pop(0)} if asked else {}
            return not receiver.headers

    with Receiver() as receiver:
        receiver.status = 429
        module._register(clinic.ledger, [receiver.url])
        clinic.forget("subject:P1", "north")
        Sender(receiver.url, b"key", clinic.ledger, clinic.server.events, Recording()).run()
    assert pauses == [0, 120, pytest.approx(900, abs=100), 3600, 8, 16, 32]


def test_sender_outlives_any_error_and_shows_it(clinic, monkeypatch):
    with Receiver() as receiver, sending(clinic, receiver.url):
        with monkeypatch.context() as patch:
            patch.setattr(module.httpx, "AsyncClient", lambda **_: 1 / 0)
            clinic.forget("subject:P1", "north")
            assert "division by zero" in problem_of(clinic)
        until(lambda: "request.done" in types(clinic, receiver), 20)


def test_loopback_is_reached_whatever_the_proxies(clinic, monkeypatch):
    monkeypatch.setenv("no_proxy", "::1/128")
    monkeypatch.setenv("all_proxy", "socks4://127.0.0.1:1")
    with Receiver() as receiver, sending(clinic, receiver.url):
        clinic.forget("subject:P1", "north")
        until(lambda: "request.done" in types(clinic, receiver), 20)


def test_any_other_address_is_reached_through_the_proxy(clinic, monkeypatch):
    monkeypatch.setattr(module, "is_loopback", lambda host: False)
    monkeypatch.setenv("no_proxy", "")
    with Receiver() as receiver, Receiver() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/hook"))
        proxy.url = receiver.url  # whose secret signs the messages
        with sending(clinic, receiver.url):
            clinic.forget("subject:P1", "north")
            until(lambda: "request.done" in types(clinic, proxy), 20)
    assert not receiver.taken


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://tools.example/hook", "use https"),
        ("https://user:secret@tools.example", "password"),
        ("file:///etc/passwd", "scheme"),
        ("https://tools.example", "stays up"),
    ],
)
def test_address_that_cannot_be_honoured_is_refused(url, message):
    with pytest.raises(InputError, match=message):
        require_servable(parse_settings({"webhook-url": url}))


@pytest.mark.parametrize("count", [1, 2])
def test_no_receiver_has_anothers_secret_and_a_lone_one_keeps_the_earlier(count, clinic):
    earlier = write(clinic.state.keys / "webhook.secret", "whsec_" + "A" * 44).read_text()
    with Receiver() as first, Receiver() as second:
        urls = [first.url, second.url][:count]
        with sending(clinic, " ".join(urls)):
            secrets = [clinic.state.webhook_secret(url).read_text() for url in urls]
    assert len({*secrets}) == count
    assert (earlier in secrets) == (count == 1)
