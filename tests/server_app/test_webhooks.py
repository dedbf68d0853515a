"""Notifications are stored with their change, and reach the receiver in order."""

from contextlib import contextmanager

import pytest
from standardwebhooks import WebhookVerificationError

from server_app.run_config import require_servable
from server_app.service.webhooks import webhooks
from tests.files import write
from tests.flower.processes import until
from tests.receiver import Receiver
from tests.rig import OPERATOR
from unlearning.configuration import parse_settings
from unlearning.errors import InputError


@contextmanager
def sending(rig, url):
    settings = parse_settings({"webhook-url": url})
    with webhooks(rig.state, rig.ledger, rig.server.events, settings) as rig.api.webhooks:
        yield


def types(rig, receiver):
    return [message["type"] for message in receiver.messages(rig.state.webhook_secret)]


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
    model, done, *_ = receiver.messages(clinic.state.webhook_secret)
    assert model["data"] == {"model": request["model_after"]}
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
