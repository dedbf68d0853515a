"""Running the job loop for good, with the services beside it."""

from contextlib import ExitStack

from server_app.events import Events
from server_app.jobs.loop import JobLoop
from server_app.ledger.database import Ledger
from server_app.opening import open_server
from server_app.server import Server
from server_app.service.api import RequestApi
from server_app.service.listeners import metrics_service, request_service
from server_app.service.webhooks import webhooks
from server_app.state import State
from server_app.web.listener import web_service
from strategies.messaging.federation import Federation
from unlearning.data.datasets.named import A_WRITER
from unlearning.protocol.advice import forget_command
from unlearning.protocol.targets import Target
from unlearning.registry import erasing_method
from unlearning.settings import WRITERS


def serve(federation: Federation, state: State, ledger: Ledger, events: Events) -> None:
    api = RequestApi(ledger, federation)
    settings = federation.settings
    lasts = settings.serve is True  # otherwise it is up for one command
    listen = settings.listen if lasts else "127.0.0.1:0"
    with ExitStack() as stack:
        api.details = {"console": stack.enter_context(web_service(api, state)) if lasts else None}
        address = stack.enter_context(request_service(api, state, listen))
        api.webhooks = stack.enter_context(webhooks(state, ledger, events, settings))
        server = open_server(federation, state, ledger, events)
        metrics = stack.enter_context(metrics_service(server)) if lasts else None
        api.details |= {"address": address, "metrics": metrics}
        api.has_job_loop = True
        api.open(server)
        if lasts:
            events.emit("serving", **api.details)
            if console := api.details["console"]:
                events.tell(f"Console: {console}")
            _suggest_a_request(server)
        JobLoop(server.models).serve(api.wake)


def _suggest_a_request(server: Server) -> None:
    person = Target("subject", (A_WRITER,))
    settings = server.settings
    if server.clients.simulated and settings.data == WRITERS and server.model.current() is None:
        command = f"{forget_command(person, erasing_method(person, settings))} --wait"
        server.events.emit("advice", text=f"To forget a person, run in another terminal: {command}")
