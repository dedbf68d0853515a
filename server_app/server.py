"""What every job works with: the federation's ledger, sites and receipts, and its model."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from queue import Queue
from typing import Any

from server_app.events import Events
from server_app.kit_status import read_kit_status
from server_app.ledger import lookup
from server_app.ledger.database import Ledger
from server_app.ledger.documents import round_in_words
from server_app.ledger.store import ModelStore
from server_app.lists import LedgerLists
from server_app.receipts.issuing import Receipts
from server_app.served_model import ServedModel
from server_app.state import State
from strategies.messaging.client_manager import ClientManager
from strategies.messaging.federation import Federation
from unlearning.models.forms import Form
from unlearning.protocol.documents import Json
from unlearning.settings import Settings


class Server:
    def __init__(
        self, state: State, ledger: Ledger, events: Events, federation: Federation, form: Form
    ) -> None:
        self.state = state
        self.ledger = ledger
        self.events = events
        self.federation = federation
        self.receipts = Receipts(state)
        self.model = ServedModel(self, form, ModelStore(state.models))
        self.last_round: Json = {}
        self.progress: str | None = None  # of the job that is running
        self.stalled = ""  # why the job loop can begin no work, if so
        self._deferred: Queue[tuple[Callable[[], Any], Future[Any]]] = Queue()

    @property
    def settings(self) -> Settings:
        return self.federation.settings

    @property
    def clients(self) -> ClientManager:
        return self.federation.clients

    @property
    def provisioned(self) -> set[str]:
        """The sites that have joined, that have a kit, or that have tried to join."""
        now = self.clients.snapshot
        return {*now.known, *now.applicants, *(read_kit_status(self.state).admitted or ())}

    @cached_property
    def lists(self) -> LedgerLists:
        with self.ledger.read() as session:
            deployed = not lookup.facts(session).simulated_clients
        return LedgerLists(self.receipts.derived_key(b"recovery list"), deployed)

    def note_round(self, facts: Json) -> None:
        self.last_round = facts
        self.progress = round_in_words(facts)
        self.events.emit("round", **facts)

    def defer(self, task: Callable[[], Any]) -> Future[Any]:
        """Have the job loop, which alone may talk to clients, run a task between rounds."""
        future: Future[Any] = Future()
        self._deferred.put((task, future))
        return future

    def run_deferred(self) -> None:
        while not self._deferred.empty():
            task, future = self._deferred.get()
            if future.set_running_or_notify_cancel():
                try:
                    with self.federation.meter.unmetered():
                        future.set_result(task())
                except Exception as error:  # it is raised again in the caller's thread
                    future.set_exception(error)
