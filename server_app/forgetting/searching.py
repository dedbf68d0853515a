"""Asking the sites what they hold of many people at once. It changes nothing."""

from collections.abc import Sequence
from dataclasses import replace

from server_app.forgetting.dry_run import current_version
from server_app.server import Server
from strategies.queries.locating import TargetMatches, locate
from unlearning.local.locating import Match
from unlearning.protocol.documents import Json
from unlearning.protocol.targets import Target, natural_order

_AT_ONCE = 1000
_ANSWERS = ("not-found", "forgotten", "unknown", "found")


def search(servers: Sequence[Server], targets: Sequence[Target]) -> list[Json]:
    """For each target, what a sheet's preview shows: the finding of the model that has most."""
    each = zip(*(_search(server, targets) for server in servers), strict=True)
    return [max(findings, key=_weight) for findings in each]


def _weight(finding: Json) -> tuple[int, ...]:
    return _ANSWERS.index(finding["found"]), finding["samples"], finding["near_matches"]


def _search(server: Server, targets: Sequence[Target]) -> list[Json]:
    rows = current_version(server).rows
    server.clients.probe()
    context = server.model.context()
    staying = natural_order(server.clients.known - context.gone)
    distinct = list(dict.fromkeys(targets))  # a row counts only for the first that names it
    found: dict[Target, Json] = {}
    for start in range(0, len(distinct), _AT_ONCE):
        part = distinct[start : start + _AT_ONCE]
        clients = [client for client in staying if any(one.reaches(client) for one in part)]
        survey = locate(server.federation, replace(context, targets=part), rows, clients)
        found |= dict(zip(part, map(_finding, survey.found), strict=True))
    return [found[target] for target in targets]


def _finding(found: TargetMatches) -> Json:
    answers = {Match.PRESENT: "found", Match.FORGOTTEN: "forgotten"}
    otherwise = "unknown" if found.silent else "not-found"
    return {
        "found": answers.get(Match(found.matches.max()), otherwise),
        "samples": found.samples,
        "untrained": found.untrained,
        "near_matches": found.misses["near_matches"],
        "waiting_for": natural_order(found.silent),
    }
