"""Evaluating the current model, and keeping that for the report, the console and the exports."""

from contextlib import suppress

from server_app.forgetting.dry_run import current_version
from server_app.ledger import lookup
from server_app.server import Server
from strategies.queries import evaluating
from strategies.queries.evaluating import Question
from unlearning.errors import FedforgetError
from unlearning.protocol.documents import Json


def evaluate(server: Server, question: Question, with_rivals: bool = True) -> Json:
    version = current_version(server)
    server.clients.probe()
    context = server.model.context()
    model = server.model.store.load(version.model)
    trainer = server.model.strategy(server.settings.method, context)
    rivals = trainer.rivals(model) if with_rivals else {}
    found = evaluating.evaluate(
        server.federation, server.model.form, context, model, question, rivals
    )
    with server.ledger.write() as session:
        lookup.model(session).evaluation = found
    return found


def keep_current(server: Server) -> None:
    """Nobody has asked for it, so no failure of it is anyone's error."""
    with server.ledger.read() as session:
        earlier = lookup.evaluation(session)
        if not (lookup.current_version(session) and evaluating.can_evaluate(server.settings)):
            return
    if earlier and not (earlier["absent"] and _absent(server) < earlier["absent"]):
        return
    asked = {name: earlier[name] for name in vars(Question()) if earlier and earlier[name]}
    with suppress(FedforgetError), server.federation.meter.unmetered():
        evaluate(server, Question(**asked), with_rivals=False)


def _absent(server: Server) -> int:
    return len(server.clients.known - server.model.context().gone - server.clients.available)
