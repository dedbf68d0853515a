"""What every job works with: a model, and the federation's ledger, sites and receipts."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from functools import cached_property
from queue import Queue
from typing import Any

from sqlalchemy.orm import Session

from server_app.events import Events
from server_app.kit_status import read_kit_status
from server_app.ledger import lookup
from server_app.ledger.database import Ledger
from server_app.ledger.documents import round_in_words
from server_app.ledger.store import ModelStore
from server_app.lists import ForgottenOfModel, RecoveryList
from server_app.receipts.issuing import Receipts
from server_app.served_model import ServedModel
from server_app.state import State
from strategies.messaging.client_manager import ClientManager
from strategies.messaging.federation import Federation
from unlearning.errors import Unavailable
from unlearning.models.forms import Form
from unlearning.protocol.advice import with_model
from unlearning.protocol.documents import DEFAULT_MODEL, Json
from unlearning.settings import Settings


class Models:
    """A server for each of the federation's models, retired or not, and what those share."""

    def __init__(self, state: State, ledger: Ledger, events: Events) -> None:
        self.state = state
        self.ledger = ledger  # the register's view
        self.events = events
        self.receipts = Receipts(state)
        self.last_round: Json = {}
        self.progress: str | None = None  # of the job that is running
        self.stalled = ""  # why the job loop can begin no work, if so
        # The job loop's chance to do urgent work while a job of this server's waits.
        self.between_rounds: Callable[[Server], None] = lambda server: self.run_deferred()
        self._servers: dict[str, Server] = {}
        self._deferred: Queue[tuple[Callable[[], Any], Future[Any]]] = Queue()

    def __iter__(self) -> Iterator["Server"]:
        return iter(self._servers.values())

    def __contains__(self, name: str) -> bool:
        return name in self._servers

    def __getitem__(self, name: str) -> "Server":
        return self._servers[name]

    def add(self, server: "Server") -> None:
        self._servers = self._servers | {server.name: server}  # other threads read it

    @property
    def live(self) -> list["Server"]:
        return [server for server in self if not server.is_retired]

    @property
    def lead(self) -> "Server":
        """The first that is not retired."""
        return next(iter(self.live), self[DEFAULT_MODEL])

    def named(self, name: str, may_be_retired: bool = False) -> "Server":
        """The one that a caller means."""
        if not name and len(self._servers) == 1:
            return self.lead
        with self.ledger.read() as session:
            chosen = lookup.chosen_model(session, name, may_be_retired)
        if chosen not in self:
            raise Unavailable(f"The model {chosen} is being added. Try again in a moment.")
        return self[chosen]

    @property
    def provisioned(self) -> set[str]:
        """The sites that have joined any model, that have a kit, or that have tried to join."""
        sites = {*(read_kit_status(self.state).admitted or ())}
        for now in (server.clients.snapshot for server in self):
            sites |= now.known | now.applicants
        return sites

    @cached_property
    def recovery(self) -> RecoveryList:
        return RecoveryList(self.receipts.derived_key(b"recovery list"))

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
                    with ExitStack() as stack:
                        for server in self:
                            stack.enter_context(server.federation.meter.unmetered())
                        future.set_result(task())
                except Exception as error:  # it is raised again in the caller's thread
                    future.set_exception(error)


class Server:
    """The federation as one model's jobs see it."""

    def __init__(
        self, models: Models, name: str, federation: Federation, form: Form | None
    ) -> None:
        """A retired model has no form."""
        self.models = models
        self.name = name
        self.state = models.state.of(name)
        self.ledger = models.ledger.of(name)
        self.events = models.events
        self.receipts = models.receipts
        self.federation = federation
        self.forgotten = ForgottenOfModel()
        self.model = ServedModel(self, form, ModelStore(self.state.models))
        self.is_retired = form is None  # its jobs must end at once, and its purge may be to come

    @property
    def settings(self) -> Settings:
        return self.federation.settings

    @property
    def clients(self) -> ClientManager:
        return self.federation.clients

    @property
    def provisioned(self) -> set[str]:
        """The sites that are to answer for this model. An added one has only those that joined."""
        now = self.clients.snapshot
        if self.name != DEFAULT_MODEL:
            return {*now.known}
        admitted = read_kit_status(self.state).admitted or ()
        return {*now.known, *now.applicants, *admitted} - now.declining

    def naming_model(self, text: str) -> str:
        """What a site has said, for a reader who does not know which model it is about."""
        if self.name == DEFAULT_MODEL:
            return text
        return f"For the model {self.name}: {with_model(text, self.name)}"

    def live_names(self) -> list[str]:
        with self.ledger.read() as session:
            return [model.name for model in lookup.live_models(session)]

    def refresh_record(self, session: Session) -> None:
        """The recovery list travels with other work. A simulation's backup needs none."""
        if self.clients.nodes.recovery_list:
            self.models.recovery.refresh(session)

    def note_round(self, facts: Json) -> None:
        facts = facts if self.name == DEFAULT_MODEL else facts | {"model_name": self.name}
        self.models.last_round = facts
        self.models.progress = round_in_words(facts)
        self.events.emit("round", **facts)

    def between_rounds(self) -> None:
        self.models.between_rounds(self)
