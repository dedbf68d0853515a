"""A rig behind the real gRPC and web servers, and the people who call it."""

import re
import threading
from contextlib import ExitStack, contextmanager

import httpx

import fedforget
from fedforget.cli import access
from server_app.service.listeners import request_service
from server_app.service.profile import Profile
from server_app.web.listener import web_service
from tests.support.files import as_csv, visits, write

QUICK = {"method": "analytic", "model": "auto", "classes": "", "analytic__width": 32}


def patients(directory, people=40, **more):
    """Two sites' files. Each has the people P0, P1 and so on, with two rows each."""
    rows = [row | {"split": "train"} for row in visits(range(2 * people), lambda n: f"P{n // 2}")]
    rows += [row | {"split": "test"} for row in visits(range(9000, 9020), lambda n: f"T{n}")]
    return {
        name: write(directory / f"{name}.csv", as_csv([*rows, *more.get(name, ())]))
        for name in ("north", "south")
    }


@contextmanager
def listening(rig, working=True, web=False):
    with ExitStack() as stack:
        stack.enter_context(request_service(rig.api, rig.state, rig.server.settings.listen))
        if web:
            rig.api.details["console"] = stack.enter_context(web_service(rig.api, rig.state))
        stop = threading.Event()

        def work():  # previews are answered either way
            while not stop.wait(0.01):
                rig.drain() if working else rig.server.models.run_deferred()

        worker = threading.Thread(target=work)
        worker.start()
        stack.callback(worker.join)
        stack.callback(stop.set)
        yield rig


def profile_of(state, name, role, client=None):
    access.create(state, name, role, client, path := state.parent / f"{name}.json")
    return path


def connection_as(rig, name, role, client=None):
    return fedforget.connect(profile=profile_of(rig.directory, name, role, client))


def http(rig, profile=None, **options):
    token = Profile.read(profile or rig.state.operator_profile).token
    return httpx.Client(
        base_url=rig.api.details["console"],
        headers={"authorization": f"Bearer {token}"},
        trust_env=False,
        timeout=60,
        **options,
    )


def signed_in(rig, profile=None, **options):
    """A caller with the console's cookie, and the field that its forms need."""
    browser = http(rig, profile, follow_redirects=True, **options)
    token = browser.headers.pop("authorization").removeprefix("Bearer ")
    page = browser.post("/sign-in", data={"token": token}).text
    return browser, {"form_token": re.search(r'name="form_token" value="(\w+)"', page)[1]}
