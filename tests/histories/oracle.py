"""What the model must be, worked out from the sites' files and the requests alone."""

import functools
from dataclasses import dataclass, field, replace

from strategies.base.method import load_strategy
from strategies.messaging.context import JobContext
from tests.histories.sites import Site, lasting_rows, write_files
from tests.rig import LocalGrid, enrol
from unlearning.privacy.masks import FEWEST_MEMBERS


@dataclass
class Removal:
    kind: str
    value: str
    at: str | None
    rows: set = field(default_factory=set)  # of kind `deleted`: the rows that were gone,
    until: int = 0  # and the number of rounds by then

    def names(self, row, round_number=10**6):
        if self.at not in (None, row.site):
            return False
        if self.kind == "deleted":
            return row in self.rows and round_number <= self.until
        own = {"client": row.site, "class": row.label, "subject": row.subject, "samples": row.id}
        return own[self.kind] == self.value


class Oracle:
    def __init__(self, directory, method, settings, names):
        self.rounds = []  # each has, by site, the rows in use
        self.removals = {}  # by request that is done, in the order in which they were served

        @functools.cache
        def fresh(classes):
            own = settings | {"classes": ",".join(classes)}
            return _FreshFederation(directory / str(len(classes)), method, own, names)

        self._fresh = fresh

    def is_forgotten(self, row, round_number=10**6):
        return any(one.names(row, round_number) for one in self.removals.values())

    def add_round(self, sites):
        """A row is admitted unless a request names it. One in use stays so, for an undo."""
        number, present = len(self.rounds) + 1, {}
        deletions = [one for one in self.removals.values() if one.kind == "deleted"]
        for site in sites:
            last, earlier = self._last_round(site.name)
            staying = {row for row in earlier if not any(d.names(row, last) for d in deletions)}
            present[site.name] = {
                row for row in site.rows if row in staying or not self.is_forgotten(row, number)
            }
        self.rounds.append(present)

    def rebuild(self, site):
        rows = {row for row in site.rows if not self.is_forgotten(row, 1)}
        for present in self.rounds:
            present |= {site.name: rows} if site.name in present else {}

    def trained(self, name, last_round_only=False):
        """A site's rows in the model, as it would be if every result were exact."""
        numbered = [self._last_round(name)] if last_round_only else self._numbered(name)
        return {row for n, rows in numbered for row in rows if not self.is_forgotten(row, n)}

    def first_removers(self):
        """By trained row and round: the earliest request that names it."""
        found = {}
        for request, removal in reversed(self.removals.items()):
            found |= dict.fromkeys(self.named_by(removal), request)
        return found

    def named_by(self, removal):
        return {one for one in self.uses() if removal.names(*one)}

    def uses(self):
        numbered = enumerate(self.rounds, 1)
        return {(row, n) for n, present in numbered for rows in present.values() for row in rows}

    def digest(self, classes):
        """Of a federation that had these classes from the start."""
        rounds = []
        for number, present in enumerate(self.rounds, 1):
            kept = (
                frozenset(row for row in rows if not self.is_forgotten(row, number))
                for _, rows in sorted(present.items())
            )
            rounds.append(tuple(filter(None, kept)))
        return self._fresh(classes).digest(tuple(rounds))

    def _numbered(self, name):
        return [(n, present[name]) for n, present in enumerate(self.rounds, 1) if name in present]

    def _last_round(self, name):
        return [(0, set()), *self._numbered(name)][-1]


class _FreshFederation:
    """A plain Strategy, with no ledger and no request. Its sites have only each round's files."""

    def __init__(self, directory, method, settings, names):
        self._sites = {name: Site(directory, name) for name in names}
        nodes = [site.config for site in self._sites.values()]
        self._fewest = FEWEST_MEMBERS if settings.get("secure-aggregation") else 0
        if self._fewest:
            enrol(nodes, directory / "kits", directory / "server")
        grid = LocalGrid(nodes)
        own = settings | {"rounds": "", "state": str(directory / "server")}
        self._strategy = load_strategy(method).for_grid(grid, own)
        self._models = {(): self._strategy.initial()}

    def digest(self, rounds):
        return self._model(rounds).digest(self._strategy.federation.base)

    def _model(self, rounds):
        if rounds not in self._models:
            start, strategy = self._model(rounds[:-1]), self._strategy
            names = [next(iter(rows)).site for rows in rounds[-1]]
            for name, rows in zip(names, rounds[-1], strict=True):
                write_files(self._sites[name].data, {*rows, lasting_rows(name)[1]})
            strategy.context = replace(JobContext(), history=[[]] * (len(rounds) - 1))
            strategy.sampled = lambda number: names
            self._models[rounds], (answered,) = strategy.train(start, 1)
            assert sorted(answered) == names * (len(names) >= self._fewest)
        return self._models[rounds]
