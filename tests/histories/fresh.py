"""A federation that never had the forgotten rows, for its digest."""

from dataclasses import replace

from strategies.base.method import load_strategy
from strategies.messaging.context import JobContext
from tests.histories.sites import Site, lasting_rows, write_files
from tests.support.rig import LocalGrid, Rig, enrol
from unlearning.privacy.masks import FEWEST_MEMBERS


class FreshFederation:
    """A plain Strategy, with no ledger and no request. Its sites have only each round's files."""

    def __init__(self, directory, method, settings, names):
        self._sites = {name: Site(directory, name) for name in names}
        for name, site in self._sites.items():
            write_files(site.data, lasting_rows(name))
        nodes = [site.config for site in self._sites.values()]
        self._fewest = FEWEST_MEMBERS if settings.get("secure-aggregation") else 0
        if self._fewest:
            enrol(nodes, directory / "kits", directory / "server")
        own = settings | {"rounds": "", "state": str(directory / "server")}
        self._strategy = load_strategy(method).for_grid(LocalGrid(nodes), own)
        self._strategy.federation.noise_secret = Rig.noise_secret
        self._models = {(): self._strategy.initial()}
        self._has_one_table = method == "analytic"

    def digest(self, rounds):
        return self._model(rounds).digest(self._strategy.federation.base)

    def _model(self, rounds):
        if rounds not in self._models:
            start, strategy = self._model(rounds[:-1]), self._strategy
            names = [next(iter(rows)).site for rows in rounds[-1]]
            for name, rows in zip(names, rounds[-1], strict=True):
                # It keeps a corrected row beside the first version, and sums need no ids.
                if self._has_one_table:
                    rows = {replace(row, id=row.key.decode()) for row in rows}
                write_files(self._sites[name].data, {*rows, lasting_rows(name)[1]})
            strategy.context = replace(JobContext(), history=[[]] * (len(rounds) - 1))
            strategy.sampled = lambda number: names
            self._models[rounds], (answered,) = strategy.train(start, 1)
            assert sorted(answered) == names * (len(names) >= self._fewest)
        return self._models[rounds]
