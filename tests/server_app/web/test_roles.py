"""One table of who may do what, over gRPC and over HTTP."""

import json
import re
from datetime import date, timedelta

import grpc
import pytest

from fedforget.client.channel import open_channel
from server_app.service.profile import Profile
from server_app.service.tokens import Caller, NotAllowed
from server_app.service.v1 import requests_pb2 as pb
from server_app.service.v1.requests_pb2_grpc import RequestsStub
from tests.support.serving import http, listening, profile_of, signed_in

ROLES = {
    "operator": ("operator", None),
    "north": ("client", "north"),
    "south": ("client", "south"),
    "auditor": ("auditor", None),
}
EVERYONE, READERS, MAKERS = (
    "operator north south auditor",
    "operator north auditor",
    "operator north",
)
WHO = {"subject": "P1"}
PERSON = {"kind": "subject", "values": ["P9"], "at": "north"}
ACCESS = WHO | {"at": "north"}
SEARCH = {"search": "north"}
LATER = {"until": str(date.today() + timedelta(80)), "reason": "A site is down."}
SHEET = {"content": "subject,site\nP8,north\n", "headers": {"content-type": "text/csv"}}
# A call by gRPC, the same by HTTP, and who may make it. DONE and OPEN are requests of north's.
TABLE = [
    ("Forget", PERSON, "POST /requests", {"json": PERSON}, MAKERS),
    ("Status", {"page": {}}, "GET /requests", {}, EVERYONE),
    ("Status", {"page": WHO}, "POST /search", {"json": WHO}, "operator north south"),
    ("Status", {"id": "DONE"}, "GET /requests/DONE", {}, READERS),
    ("Status", {"id": "JOB"}, "GET /jobs/JOB", {}, "operator auditor"),
    ("Cancel", {"id": "OPEN"}, "POST /requests/OPEN/cancel", {}, "operator"),
    ("Undo", {"id": "DONE"}, "POST /requests/DONE/undo", {}, "operator"),
    ("Audit", {"id": "DONE"}, "POST /requests/DONE/audit", {}, "operator"),
    ("Receipt", {"id": "DONE"}, "GET /requests/DONE/receipt", {}, READERS),
    ("Letter", {"id": "DONE"}, "GET /requests/DONE/letter", {}, READERS),
    ("Letter", {"id": "DONE"} | WHO, "POST /requests/DONE/letter", {"json": WHO}, MAKERS),
    ("Import", {"rows": [{"subject": "P8"}]}, "POST /imports", SHEET, "operator north south"),
    ("Register", {}, "GET /register", {}, EVERYONE),
    ("Report", {}, "GET /report", {}, EVERYONE),
    ("Purge", {}, "POST /purge", {}, "operator"),
    ("Train", {"rounds": 1}, "POST /train", {"json": {"rounds": 1}}, "operator"),
    ("Retrain", {}, "POST /retrain", {}, "operator"),
    ("Evaluate", {}, "POST /evaluate", {"json": {}}, "operator"),
    ("Lookup", ACCESS, "POST /lookups", {"json": ACCESS}, MAKERS),
    ("Models", {}, "GET /models", {}, EVERYONE),
    ("AddModel", {"name": "one"}, "POST /models", {"json": {"name": "two"}}, "operator"),
    ("RetireModel", {"name": "one"}, "POST /models/two/retire", {}, "operator"),
    ("WriteOff", {"client": "south"}, "POST /write-off", {"json": {"client": "south"}}, "operator"),
    ("Export", {}, "GET /model", {}, "operator north south"),
    ("Export", {"unconfirmed": True}, "GET /model?unconfirmed=true", {}, "operator"),
    ("Erasures", {"model": "x"}, "GET /erasures?model=x", {}, EVERYONE),
    ("Cases", {}, "GET /cases", {}, EVERYONE),
    ("Cases", SEARCH, "POST /case-search", {"json": SEARCH}, EVERYONE),
    ("CaseRegister", {}, "GET /case-register", {}, EVERYONE),
    ("Letters", {}, "GET /letters", {}, EVERYONE),
    ("Case", {"id": "DONE"}, "GET /cases/DONE", {}, READERS),
    ("ExtendCase", {"id": "DONE"} | LATER, "POST /cases/DONE/extend", {"json": LATER}, MAKERS),
    ("MarkSent", {"id": "DONE"}, "POST /cases/DONE/sent", {"json": {}}, MAKERS),
    ("RetryCase", {"id": "OPEN"}, "POST /cases/OPEN/retry", {"json": {}}, MAKERS),
    ("CorrectCase", {"id": "OPEN"} | WHO, "POST /cases/OPEN/correct", {"json": WHO}, "operator"),
    ("WithdrawCase", {"id": "OPEN"}, "POST /cases/OPEN/withdraw", {}, "operator"),
]  # fmt: skip
SERVICE = pb.DESCRIPTOR.services_by_name["Requests"]
CODES = {grpc.StatusCode.PERMISSION_DENIED: 403, grpc.StatusCode.UNAUTHENTICATED: 401}


def by_grpc(profile, rpc, fields):
    message = getattr(pb, SERVICE.methods_by_name[rpc].input_type.name)(**fields)
    with open_channel(profile.address, profile.ca.encode()) as channel:
        try:
            metadata = [("authorization", f"Bearer {profile.token}")]
            reply = getattr(RequestsStub(channel), rpc)(message, metadata=metadata)
            return 200, list(reply) if rpc in ("Export", "Letters") else json.loads(reply.json)
        except grpc.RpcError as error:
            return CODES.get(error.code(), error.code()), {"error": error.details()}


@pytest.mark.parametrize("role", [*ROLES, "revoked"])
def test_both_adapters_allow_the_same(role, clinic, command):
    ids = {"DONE": clinic.forget("subject:P1", "north", reference="Of-the-north")["id"]}
    ids |= {"JOB": clinic.train()["id"], "OPEN": clinic.submit("subject:P2", "north")}
    with listening(clinic, working=False, web=True):
        path = profile_of(clinic.directory, "caller", *ROLES.get(role, ROLES["operator"]))
        if role == "revoked":
            command("token", "revoke", "caller", "--state", clinic.directory)
        caller = http(clinic, path)
        for rpc, fields, route, options, allowed in TABLE:
            verb, url = route.split()
            url = "/".join(ids.get(part, part) for part in url.split("/"))
            fields = fields | ({"id": ids[fields["id"]]} if "id" in fields else {})
            status, document = by_grpc(Profile.read(path), rpc, fields)
            answer = caller.request(verb, f"/v1{url}", **options)
            expected = {200} if role in allowed.split() else {401} if role == "revoked" else {403}
            if route == "GET /jobs/JOB" and role in ("north", "south"):  # it is not even admitted
                assert (status, answer.status_code) == (grpc.StatusCode.INVALID_ARGUMENT, 404)
                continue
            assert {status, answer.status_code} == expected, (route, document)
            if status != 200 or rpc == "Letter" or "Receipt" in rpc:
                assert answer.json() == document
            elif rpc not in ("Export", "Register", "Letters", "CaseRegister"):
                assert answer.json().keys() >= document.keys()
            if role == "south":
                assert "Of-the-north" not in answer.text + str(document)


def test_table_has_every_call(clinic):
    with listening(clinic, working=False, web=True):
        paths = http(clinic).get("/openapi.json").json()["paths"]
    routes = {f"{verb.upper()} {path[3:]}" for path, verbs in paths.items() for verb in verbs}
    tested = {row[2].partition("?")[0] for row in TABLE}
    assert routes == {re.sub("DONE|OPEN|JOB", "{id}", r).replace("two", "{name}") for r in tested}
    assert {row[0] for row in TABLE} == set(SERVICE.methods_by_name)


def test_one_rate_limit_covers_both_and_the_console(clinic):
    clinic.config["requests-per-minute"] = 3
    with listening(clinic.open(), working=False, web=True):
        profile, caller = Profile.read(clinic.state.operator_profile), http(clinic)
        assert by_grpc(profile, "Status", {})[0] == caller.get("/v1/requests").status_code == 200
        caller.post("/sign-in", data={"token": profile.token})
        assert caller.get("/").status_code == 200
        assert caller.get("/v1/requests").status_code == caller.get("/").status_code == 429
        assert by_grpc(profile, "Status", {})[0] == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_auditor_cannot_confirm_a_persons_id(clinic):
    request = clinic.forget("subject:P1", "north", reference="T-1")
    with listening(clinic, working=False, web=True):
        path = profile_of(clinic.directory, "caller", "auditor")
        assert by_grpc(Profile.read(path), "Register", WHO)[0] == 403
        browser, form = signed_in(clinic, path)
        found = {
            text: request["id"] in browser.post("/requests", data=form | {"search": text}).text
            for text in ("P1", "T-1")
        }
        assert found == {"P1": False, "T-1": True}
        letter = f"/requests/{request['id']}/letter"
        right, wrong = (browser.post(letter, data=form | {"subject": s}) for s in ("P1", "P2"))
        assert (right.status_code, right.text) == (403, wrong.text)


def test_token_is_only_for_a_site_of_the_federation(clinic, command, tmp_path):
    with listening(clinic, working=False, web=True):
        making = "token", "create", "t", "--role", "client", "--state", clinic.directory
        assert (
            "north" in command(*making, "--client", "North", "--out", tmp_path / "t", status=2).err
        )
    with pytest.raises(NotAllowed, match="no site"):  # an earlier release has made such tokens
        clinic.api.export(Caller("t", "client", "North"))
