"""What the web server refuses, and what stays text."""

import io
import socket
import ssl
import tempfile
import threading
import time
import zipfile
from contextlib import suppress
from datetime import date, timedelta
from html.parser import HTMLParser

import grpc
import httpx
import pytest
import requests
import schemathesis
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError
from hypothesis import HealthCheck, given, settings, strategies
from schemathesis.checks import not_a_server_error

from fedforget.client.channel import open_channel
from server_app import tls
from server_app.service import sign_ins
from server_app.service.profile import Profile
from server_app.web import guards
from server_app.web.actions import ACTIONS
from server_app.web.certificates import console_certificate
from server_app.web.listener import _tls_files, web_service
from tests.support.files import as_csv, visits, write
from tests.support.rig import OPERATOR, Done
from tests.support.serving import QUICK, http, listening, profile_of, signed_in
from unlearning.errors import InputError
from unlearning.protocol.targets import Target

MARKUP = '<script>alert(1)</script>"><img src=x onerror=alert(2)>{{7*7}}'
PERSON = {"kind": "subject", "value": "P1", "at": "north", "step": "confirm"}


@pytest.fixture
def web(clinic):
    with listening(clinic, working=False, web=True):
        yield clinic


def test_session_ends_with_its_token_its_time_or_signing_out(web, command, monkeypatch):
    def is_in(browser):
        return browser.get("/requests").url.path == "/requests"

    profile = profile_of(web.directory, "officer", "client", "north")
    (revoked, _), (leaving, form), (idle, _) = (
        signed_in(web, profile),
        signed_in(web),
        signed_in(web),
    )
    assert revoked.get("/v1/requests").status_code == 401  # the API takes no cookie
    assert is_in(revoked)
    command("token", "revoke", "officer", "--state", web.directory)
    stolen = dict(leaving.cookies)
    leaving.post("/sign-out", data=form)
    leaving.cookies = stolen
    assert (is_in(revoked), is_in(leaving), is_in(idle)) == (False, False, True)
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 13 * 3600)
    assert not is_in(idle)


def test_link_signs_in_once_and_is_no_session(web):
    code = sign_ins.begin(web.ledger, Profile.read(web.state.operator_profile).token, is_link=True)
    assert sign_ins.caller_of(web.ledger, code) is None
    first, second = (http(web).get("/sign-in", params={"code": code}) for _ in range(2))
    assert (first.status_code, second.status_code) == (303, 403)
    assert {"HttpOnly", "SameSite=lax"} < set(first.headers["set-cookie"].split("; "))
    for wrong in ("", "wrong", '{"token": 7}', '{"token": "\\ud800"}', "[" * 5000):
        assert http(web).post("/sign-in", data={"token": wrong}).status_code == 403


def test_forged_and_foreign_calls_change_nothing(web):
    browser, form = signed_in(web)
    _, others = signed_in(web, profile_of(web.directory, "other", "operator"))
    own = web.api.details["console"]
    for status, data, headers in [
        (403, {}, {}),
        (403, others, {}),
        (403, form, {"origin": "https://other.example"}),
        (403, form, {"origin": "null"}),
        (403, form, {"origin": "http://127.0.0.1:1"}),
        (403, form, {"sec-fetch-site": "same-site", "origin": own}),
        (400, form, {"host": "rebound.example"}),
        (400, form, {"host": "127.0.0.1.rebound.example"}),
    ]:
        assert browser.post("/new", data=PERSON | data, headers=headers).status_code == status
    preflight = browser.options("/v1/requests", headers={"origin": "https://other.example"})
    assert "access-control-allow-origin" not in preflight.headers
    assert web.status()["total"] == 0
    page = browser.post("/new", data=PERSON | form, headers={"origin": own})
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert (web.status()["total"], page.headers["cache-control"]) == (1, "no-store")


def test_auditor_and_other_sites_change_nothing_in_the_console(web):
    request = web.forget("subject:P2", "north")["id"]
    sheet = {"file": ("people.csv", "subject,site\nP1,north\n")}
    for name, role in {"audit": ("auditor",), "desk": ("client", "south")}.items():
        browser, form = signed_in(web, profile_of(web.directory, name, *role))
        assert browser.post("/new", data=PERSON | form).status_code == 403
        browser.post("/import", data=form | {"step": "confirm"}, files=sheet)
        given = form | {"of": request, "pinned": request, "subject": "P3", "step": "confirm"}
        given |= {"until": "2030-01-01", "reason": "Why"}
        paths = [f"/requests/{request}/{name}" for name in ("correct", "extend")]
        for path in [*paths, *(f"/confirm/{action}" for action in ACTIONS)]:
            assert browser.post(path, data=given).status_code == 403, path
    for path in ("/", "/requests", "/requests?client=north", "/register.csv", "/report", "/sites"):
        assert request not in browser.get(path).text
    assert browser.get(f"/requests/{request}").status_code == 403
    assert (web.status()["total"], len(web.status()["jobs"])) == (1, 1)


def test_oversized_bodies_are_refused_before_they_are_read(web):
    address = httpx.URL(web.api.details["console"])
    for path in ("/import", "/v1/imports", "/v1/requests", "/sign-in"):
        with socket.create_connection((address.host, address.port), timeout=20) as connection:
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2**30}\r\n\r\n"
            connection.sendall(head.encode())
            assert b" 413 " in connection.recv(100)
    chunks = (b"subject\n" * 2**16 for _ in range(9))
    answer = http(web).post("/v1/imports", content=chunks, headers={"content-type": "text/csv"})
    assert (answer.status_code, "4 MiB" in answer.json()["error"]) == (413, True)


def test_upload_never_reaches_the_disk(web, monkeypatch):
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", None)
    browser, form = signed_in(web)
    rows = "".join(f"P{n},north,{'x' * 1000}\n" for n in range(2000))
    page = browser.post(
        "/import", data=form, files={"file": ("a.csv", f"subject,site,note\n{rows}")}
    )
    assert "Record all 2,000 cases" in page.text


def test_what_the_api_does_not_understand_is_refused(web):
    caller, person = http(web), {"kind": "subject", "values": ["P1"], "at": "north"}
    for answer in (
        caller.post("/v1/requests?dry_run=true", json=person),
        caller.post("/v1/requests", json=person | {"dryRun": True}),
        caller.post("/v1/requests", json=person | {"values": [7]}),
        caller.post(
            "/v1/requests",
            content='{"kind": "subject", "values": ["\\ud800"], "at": "north"}',
            headers={"content-type": "application/json"},
        ),
        caller.post(
            "/v1/requests", content="[" * 100_000, headers={"content-type": "application/json"}
        ),
        caller.get("/v1/requests?subject=P1"),
        caller.post("/v1/imports", content="subject\nP1\n"),
    ):
        assert (answer.status_code, list(answer.json())) == (400, ["error"])
    assert web.status()["total"] == 0


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.injected = "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        own = dict(attributes)
        self.text += own.get("value") or ""
        if "onerror" in own or (tag == "script" and own.get("src") != "/console.js"):
            self.injected.append(tag)

    def handle_data(self, data):
        self.text += data


def test_markup_in_any_field_stays_text(deploy, tmp_path):
    rows = visits(range(120), lambda n: MARKUP + "x" * (n % 9), lambda n: ("a", "b", MARKUP)[n % 3])
    data, site = write(tmp_path / "site.csv", as_csv(rows)), MARKUP.replace("/", "")
    rig = deploy({site: data}, **QUICK, organisation=MARKUP, listen="127.0.0.1:0")
    person = rig.forget(Target("subject", (MARKUP,)).written(), site, reference=f"={MARKUP}")
    rig.api.cases.extend(OPERATOR, person["id"], str(date.today() + timedelta(90)), f"={MARKUP}")
    rig.api.cases.set_letterhead(OPERATOR, MARKUP, MARKUP)
    category = rig.forget(Target("class", (MARKUP,)).written())
    assert (person["status"], category["target"].count("<script>")) == ("done", 1)
    with listening(rig, web=True):
        browser, form = signed_in(rig)
        asked = form | {"kind": "subject", "value": MARKUP, "at": site, "reference": f"{MARKUP}!"}
        sheet = as_csv([{"subject": MARKUP, "reference": f"{MARKUP}!", "site": MARKUP, MARKUP: ""}])
        paths = ["/", "/requests", "/sites", "/model", "/new", "/import", "/report"]
        paths += ["/letters", "/letterhead", "/confirm/purge"]
        paths += [
            f"/requests/{r['id']}{end}"
            for r in (person, category)
            for end in ("", "/letter", "/correct", "/extend")
        ]
        answers = [
            *map(browser.get, paths),
            *(
                browser.get(path, params={"of": MARKUP, "only": MARKUP})
                for path in ("/confirm/write-off", "/confirm/withdraw", "/requests")
            ),
            *(browser.post("/new", data=asked | {"step": step}) for step in ("preview", "change")),
            browser.post("/requests", data=form | {"search": MARKUP}),
            browser.post("/import", data=form, files={"file": (f"{site}.csv", sheet)}),
            browser.post(f"/requests/{person['id']}/letter", data=form | {"subject": MARKUP}),
        ]
        letters = zipfile.ZipFile(io.BytesIO(browser.get("/letters.zip").content))
    for answer in answers:
        page = Page(answer.text)
        assert (page.injected, "<script>alert(1)" in page.text) == ([], True), answer.url
    assert len(letters.namelist()) == 3 and not {*"</="} & {*"".join(letters.namelist())}


def test_tls_with_the_organisations_certificate_or_else_the_states(clinic, tmp_path):
    authority_key, authority = tls.new_authority()
    key, certificate = tls.new_certificate(authority_key, authority, ["privacy.example"])
    files = {"web-certificate": write(tmp_path / "web.crt", certificate)}
    files |= {"web-key": write(tmp_path / "web.key", key)}
    clinic.config |= {name: str(path) for name, path in files.items()}
    with listening(clinic.open(), working=False, web=True):
        scheme, _, port = clinic.api.details["console"].rpartition(":")
        assert scheme == "https://privacy.example"
        clinic.api.details["console"] = f"https://127.0.0.1:{port}"
        browser, _ = signed_in(clinic, verify=ssl.create_default_context(cadata=authority.decode()))
        assert all(cookie.secure for cookie in browser.cookies.jar)
        assert browser.get("/sign-in", headers={"host": "privacy.example"}).status_code == 200
    write(files["web-key"], authority_key)
    with pytest.raises(InputError, match="web-certificate"), web_service(clinic.api, clinic.state):
        pass
    plain = clinic.server.settings.model_copy(update={"web_certificate": "none", "web_key": "none"})
    assert _tls_files(plain, clinic.state, "127.0.0.1") == (None, None)
    assert b"BEGIN CERTIFICATE" in _tls_files(plain, clinic.state, "0.0.0.0")[0].read_bytes()


@pytest.mark.parametrize("examples", [12, pytest.param(200, marks=pytest.mark.slow)])
def test_schemathesis_finds_no_server_error(examples, clinic):
    clinic.config["requests-per-minute"] = 10**6
    known = [
        clinic.open().forget("subject:P1", "north")["id"],
        clinic.forget("subject:x", "north")["id"],
    ]
    clinic.server.models.defer = lambda task: Done(task())
    with listening(clinic, working=False, web=True):
        caller = http(clinic)
        document = caller.get("/openapi.json").json()
        for operation in (one for verbs in document["paths"].values() for one in verbs.values()):
            for parameter in (
                one for one in operation.get("parameters", ()) if one["name"] == "id"
            ):
                parameter["schema"] = {"anyOf": [{"enum": known}, parameter["schema"]]}
        document["components"]["schemas"]["Forget"]["properties"]["at"]["anyOf"][0] = {
            "enum": ["north"]
        }
        statuses, session = set(), requests.Session()
        session.trust_env = False
        for operation in schemathesis.openapi.from_dict(document).get_all_operations():
            modes = (
                operation.ok().as_strategy(generation_mode=mode)
                for mode in schemathesis.GenerationMode
            )

            @settings(max_examples=examples, suppress_health_check=list(HealthCheck))
            @given(strategies.one_of(*modes))
            def call(case):
                answer = case.call(
                    base_url=str(caller.base_url),
                    headers={"Authorization": caller.headers["authorization"]},
                    session=session,
                )
                case.validate_response(answer, checks=[not_a_server_error])
                statuses.add(answer.status_code)

            call()
    assert statuses >= {200, 400, 404}


def stalled(web, text):
    address = httpx.URL(web.api.details["console"])
    connection = socket.create_connection((address.host, address.port), timeout=20)
    connection.sendall(text.encode())
    with connection, suppress(ConnectionResetError):
        return connection.recv(100)
    return b""


def test_token_is_checked_before_the_body_and_no_call_may_stall(web, monkeypatch):
    head = "POST {} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9000\r\n{}\r\n{{"
    for path, status in (("/v1/requests", b"401"), ("/v1/imports", b"401"), ("/import", b"303")):
        assert status in stalled(web, head.format(path, ""))
    monkeypatch.setattr(guards, "READ_SECONDS", 0.2)
    token = f"authorization: Bearer {Profile.read(web.state.operator_profile).token}\r\n"
    assert b"408" in stalled(web, head.format("/v1/requests", token))
    assert stalled(web, "POST /v1/requ") == b""


def test_grpc_call_without_a_token_is_refused_before_its_message(web):
    profile, ended = Profile.read(web.state.operator_profile), threading.Event()
    with open_channel(profile.address, profile.ca.encode()) as channel:
        never = (b"" for _ in iter(ended.wait, True))
        with pytest.raises(grpc.RpcError) as refused:
            channel.stream_unary("/fedforget.v1.Requests/Forget")(never, timeout=20)
    ended.set()
    assert refused.value.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize(
    "headers",
    [{}, {"x-forwarded-proto": "https"}, {"origin": "https://localhost", "host": "localhost"}],
)
def test_cookie_is_secure_behind_a_proxy_that_ends_tls(headers, web):
    token = Profile.read(web.state.operator_profile).token
    cookie = (
        http(web).post("/sign-in", data={"token": token}, headers=headers).headers["set-cookie"]
    )
    assert ("Secure" in cookie) == bool(headers)


def test_consoles_authority_can_vouch_for_no_other_host(clinic):
    def verify(certificate, host):
        store = Store([x509.load_pem_x509_certificate(authority)])
        verifier = PolicyBuilder().store(store).build_server_verifier(x509.DNSName(host))
        return verifier.verify(x509.load_pem_x509_certificate(certificate), [])[0]

    state = clinic.state
    pem = console_certificate(state, "console.example.org").read_bytes()
    key, authority = tls.split_pem(state.console_authority_key.read_bytes())
    own = verify(pem, "console.example.org")
    assert (own.not_valid_after_utc - own.not_valid_before_utc).days <= 825
    with pytest.raises(VerificationError, match="name constraint"):
        verify(tls.new_certificate(key, authority, ["bank.example.com"])[1], "bank.example.com")
    console_certificate(state, "console.example.org")
    assert state.console_authority.read_bytes() == authority
    console_certificate(state, "moved.example.org")
    assert state.console_authority.read_bytes() != authority
