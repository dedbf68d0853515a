"""Training: the first, and any further rounds."""

from dataclasses import replace

from sqlalchemy import delete

from server_app.jobs import classes, following
from server_app.jobs.scoring import trained_version
from server_app.ledger import lookup
from server_app.ledger.records import TrainJob
from server_app.ledger.tables import Job, Version
from server_app.server import Server
from strategies.messaging.context import Cost
from strategies.queries import scoring
from unlearning.protocol.documents import Json, Status
from unlearning.protocol.targets import natural_order
from unlearning.settings import SCORES


def run(server: Server, job: Job) -> None:
    """It begins with any change of the recipe."""
    if server.model.current() is None:
        following.follow_exclusions(server)
    if names := job.read(TrainJob).classes:
        classes.add_classes(server, job, names)
    _train(server, job)


def _train(server: Server, job: Job) -> None:
    before = server.model.current()
    context = server.model.context()
    server.clients.rows.clear()
    trainer = server.model.strategy(server.settings.method, context, "train", job.id)
    with server.federation.meter.metered() as cost:
        start = server.model.store.load(before.model) if before else trainer.initial()
        model, answered = trainer.train(start, job.read(TrainJob).rounds)
    history = [*map(list, context.history), *map(list, answered)]
    changed = {client: record.rows for client, record in trainer.changed.items()}
    # The last evaluation may not reach them all.
    server.clients.rows = changed | server.clients.rows
    trained = replace(trainer.context, history=history)
    (earlier,) = scoring.evaluate(server.federation, trained, start) if before else (None,)
    version, scores = trained_version(server, model, before, trained)
    server.events.track(f"{server.name}/train", len(history), {"ta": scores["ta"]})
    had = before.rows if before else {}
    report = {
        "admitted": {c: n - had.get(c, 0) for c, n in changed.items() if n > had.get(c, 0)},
        "left_out": _left_out(server, trainer.missed),
        **_outside_and_gone(server),
        "scores": {"before": earlier and earlier.ta, "after": scores["ta"]},
        "score": SCORES[server.settings.task],
    }

    with server.ledger.write() as session:
        facts = lookup.model(session)
        if facts.training:
            cost.add(Cost(**{name: facts.training[name] for name in vars(cost)}))
        facts.history = history
        facts.training = scores | cost.fields()
        facts.curve = [*facts.curve, *trainer.curve]
        records = {client: record.model_dump() for client, record in trainer.changed.items()}
        facts.manifests = facts.manifests | records
        facts.clients = natural_order(server.clients.known)
        session.add(version)
        session.flush()
        if not lookup.can_undo(session):
            session.execute(delete(Version).where(Version.number < version.number))
        for request in lookup.inexact(session):  # such forgetting can fade under training
            request.result = request.result.but(audit=request.result.audit.but(stale=True))
        server.model.drop_checkpoints(session)
        lookup.update_job(session, job, Status.DONE, **report)


def _left_out(server: Server, missed: dict[str, str]) -> dict[str, str]:
    """By client: why it missed a round, or why some of its rows were not admitted."""
    online = server.clients.online.items()
    rows = {c: member.data.left_out for c, member in online if member.data and member.data.left_out}
    return rows | missed


def _outside_and_gone(server: Server) -> Json:
    """By client: how the rows in the model differ from those on its disk."""
    data = {client: member.data for client, member in server.clients.online.items() if member.data}
    return {
        "kept_out": {client: one.kept_out for client, one in data.items() if one.kept_out},
        "recognised": {client: one.recognised for client, one in data.items() if one.recognised},
        "still_held": {c: one.blocking for c, one in data.items() if one.missing and one.readable},
    }
