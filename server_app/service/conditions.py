"""What the status says of the running server and its sites, over all models."""

from server_app.kit_status import KitStatus
from server_app.server import Models
from strategies.messaging.federation import Federation
from unlearning.protocol.documents import Json
from unlearning.protocol.targets import natural_order


def conditions(
    first: Federation, models: Models | None, kit: KitStatus, client: str | None
) -> Json:
    """A client learns only what concerns itself. There are no `models` during the start."""
    live = models.live if models else []
    snapshots = [server.clients.snapshot for server in live] or [first.clients.snapshot]
    online = {name for one in snapshots for name in one.online}
    problems = {} if live else dict(snapshots[0].problems)
    for server, snapshot in zip(live, snapshots, strict=False):
        for name, problem in snapshot.problems.items():
            told = problems.get(name), server.naming_model(problem)
            problems[name] = " ".join(filter(None, told))
    found: Json = {
        "online": natural_order(online),
        "unresponsive": natural_order({name for one in snapshots for name in one.unresponsive}),
        "client_problems": problems,
        "kept_out": dict(snapshots[0].kept_out),
    }
    if client is not None:
        return {key: _of_one(value, client) for key, value in found.items()}
    known = {name for one in snapshots for name in one.known}
    revoked = set() if kit.admitted is None else known - {*kit.admitted}
    stores = (server.model.store for server in live)
    damaged = [str(store.damage(part)) for store in stores for part in sorted(store.known_damaged)]
    return found | {
        "offline": natural_order(known - online - revoked),
        "revoked": natural_order(revoked),
        "refused_nodes": list(snapshots[0].refused),
        "server_problems": [*filter(None, [models and models.stalled, kit.problem]), *damaged[:1]],
    }


def _of_one(by_client: list[str] | Json, client: str) -> list[str] | Json:
    if isinstance(by_client, list):
        return [name for name in by_client if name == client]
    return {name: value for name, value in by_client.items() if name == client}
