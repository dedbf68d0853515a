"""Running the job loop for good, with the services beside it."""

from contextlib import ExitStack

from server_app.events import Events
from server_app.jobs.loop import JobLoop
from server_app.ledger.database import Ledger
from server_app.opening import open_server
from server_app.service.api import RequestApi
from server_app.service.listeners import metrics_service, request_service
from server_app.service.webhooks import webhooks
from server_app.state import State
from server_app.web.listener import web_service
from strategies.messaging.federation import Federation


def serve(federation: Federation, state: State, ledger: Ledger, events: Events) -> None:
    api, settings = RequestApi(ledger, federation), federation.settings
    with ExitStack() as stack:
        api.details = {"console": stack.enter_context(web_service(api, state))}
        address = stack.enter_context(request_service(api, state, settings))
        api.webhooks = stack.enter_context(webhooks(state, ledger, events, settings))
        server = open_server(federation, state, ledger, events)
        metrics = stack.enter_context(metrics_service(server))
        api.details |= {"address": address, "metrics": metrics}
        api.open(server)
        events.emit("serving", **api.details)
        JobLoop(server).serve(api.wake)
