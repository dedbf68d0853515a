"""Near matches: saying that they stay, or having the clients name them so that they go."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

import torch

from strategies.messaging.context import JobContext
from strategies.messaging.federation import Federation
from strategies.messaging.instruction import Instruction
from strategies.queries.locating import LocateResult
from unlearning.errors import Unavailable, from_client
from unlearning.local.near import LISTED
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.steps import THOROUGH
from unlearning.protocol.targets import PSEUDONYM_PREFIX, Target
from unlearning.tensors import unpacked_hashes


def with_listed(federation: Federation, context: JobContext, survey: LocateResult) -> list[Target]:
    """The context's targets, with the further spellings and rows that the clients have counted.

    They are named now, since a copy could not be told by its original after that is purged.
    """
    counts = {
        client: [survey.found[place].near[client] for place in context.reaching(client)]
        for client in survey.replies
    }
    totals = {
        c: {name: sum(one[name] for one in by_target) for name in LISTED}
        for c, by_target in counts.items()
    }
    asks = {
        c: _listing(total, c in survey.thorough)
        for c, total in totals.items()
        if any(total.values())
    }
    replies = federation.ask(asks, context)
    targets = list(context.targets)
    for client in asks:
        if not (reply := replies.get(client)):
            changing = "Its near matches could not be listed just now. It is asked again."
            raise Unavailable(from_client(client, changing), [client])
        spellings, keys = (iter(unpacked_hashes(reply["near"][name])) for name in LISTED)
        for place, count in zip(context.reaching(client), counts[client], strict=True):
            more = tuple(PSEUDONYM_PREFIX + one for one in islice(spellings, count["spellings"]))
            rows = tuple(islice(keys, count["row_keys"]))
            old = targets[place]
            targets[place] = old.with_findings_of(replace(old, spellings=more, row_keys=rows))
    return targets


def _listing(counts: Mapping[str, int], thorough: bool) -> Instruction:
    like = {name: torch.zeros(counts[name], 16, dtype=torch.uint8) for name in LISTED}
    expects = {"near": TensorSpec.like("handle", like, optional=True)}
    return Instruction("list-near", expects, arguments={THOROUGH: thorough})


def misses_in_words(near_matches: int, same_content: int, without_subject: int) -> list[str]:
    kinds = {
        "with an id or class that is spelt almost alike": near_matches - same_content,
        "with the same content as a row that is meant": same_content,
    }
    parts = " and ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
    near = f"Rows that stay as near matches: {parts}. If they are meant too, ask with --near."
    nameless = f"Rows in scope that have no subject, and so were not found: {without_subject:,}."
    return [text for text, count in ((near, near_matches), (nameless, without_subject)) if count]
