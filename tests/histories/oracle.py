"""Which rows the model may hold, worked out from the sites' files and the requests alone."""

from dataclasses import dataclass, field

from tests.histories import disks
from tests.histories.sites import folded

EVER = 10**6  # a round after all others


@dataclass
class Removal:
    kind: str
    value: str
    at: str | None
    near: bool = False
    # These are set when it is served.
    rows: set = field(default_factory=set)  # in the model then, and named by an id or as deleted
    until: int = EVER  # of kind `deleted`: the number of rounds by then
    files: set = field(default_factory=set)  # the pictures of the trained rows that it took
    reached: set = field(default_factory=set)  # every version so far that it may have found

    @property
    def is_by_id(self):
        return self.kind in ("subject", "samples")

    def asks_for(self, row, loosely=False):
        """Whether the row has the name that was asked for."""
        if self.at not in (None, row.site) or self.kind == "deleted":
            return False
        own = {"client": {row.site}, "class": {row.label}, "subject": row.people}
        names = own.get(self.kind, {row.id})
        if (loosely or self.near) and self.is_by_id:
            return folded(self.value) in map(folded, names)
        return self.value in names

    def names(self, row, number=EVER):
        """A sample's id may go to a stranger later, so only the rows of that time count."""
        if row in self.rows:
            return number <= self.until
        return self.kind != "samples" and self.asks_for(row)

    def must_keep_out(self, row):
        if self.kind != "samples":
            return self.asks_for(row) or row.file in self.files
        owners = {person for one in self.rows for person in one.people}
        is_theirs = not row.people or row.people & owners
        return (self.asks_for(row) and is_theirs) or row.file in self.files

    def may_keep_out(self, row):
        """A row with a forgotten row's id stays out, unless it names another person."""
        if not self.is_by_id:
            return self.asks_for(row)
        has_owner = any(one.people for one in self.rows)
        if self.asks_for(row) and (self.kind == "subject" or self.near or not has_owner):
            return True
        return any(
            one.file == row.file
            or (one.id == row.id and (not row.people or one.people & row.people))
            for one in self.reached
        )


class Oracle:
    def __init__(self, keeps_deleted_rows):
        """A method whose model has only its last round must keep deleted rows in that."""
        self.keeps_deleted_rows = keeps_deleted_rows
        self.rounds = []  # each has, by site, the rows in use
        self.removals = {}  # by request that is done, in the order in which they were served
        self.barred = {}  # by request that found nothing held

    def is_forgotten(self, row, number=EVER):
        return any(one.names(row, number) for one in self.removals.values())

    def serve(self, removal, sites):
        """Fix what a request by an id takes, at the time when it is served."""
        trained = {row for row, _ in self.uses()}
        versions = {row for site in sites for row in site.versions.values()}
        removal.reached = {row for row in versions if removal.asks_for(row)}
        removal.rows = trained & removal.reached
        if removal.near:  # a copy that names nobody is a near match
            on_disk = {row for site in sites for row in site.lines}
            meant = {row.file for row in (trained | on_disk) & removal.reached}
            copies = {row for row in versions if row.file in meant and not row.people}
            removal.rows |= copies & trained
            removal.reached |= copies
        removal.files = {row.file for row in removal.rows if not self._is_taken(row)}

    def add_round(self, sites):
        number = len(self.rounds) + 1
        self.rounds.append({site.name: self._admitted(site, number) for site in sites})

    def rebuild(self, site):
        """The site begins again from the rows that it has now."""
        for present in self.rounds:
            present |= {site.name: set()} if site.name in present else {}
        rows = self._admitted(site, 1)
        for present in self.rounds:
            present |= {site.name: rows} if site.name in present else {}

    def _admitted(self, site, number):
        """The rows of the site's manifest, held to the rules of who must and who may be there."""
        in_use, earlier = disks.rows_in_use(site, number), self.trained(site.name, True)
        known = {row for _, rows in self._numbered(site.name) for row in rows}
        removals = self.removals.values()
        for row in in_use - known:
            assert row in site.rows, row
            assert not any(one.must_keep_out(row) for one in removals), f"{row} has returned"
            assert not any(one.asks_for(row) for one in self.barred.values()), f"{row} is barred"
        for row in site.rows - in_use:
            is_barred = any(one.asks_for(row) for one in self.barred.values())
            may_stay_out = any(one.may_keep_out(row) or one.names(row, number) for one in removals)
            assert is_barred or may_stay_out, f"{row} is kept out in another's place"
        staying = earlier if self.keeps_deleted_rows else earlier & site.rows
        assert staying <= in_use, f"{staying - in_use} have left without a request"
        return in_use

    def trained(self, name, last_round_only=False):
        """A site's rows in the model, as it would be if every result were exact."""
        numbered = self._numbered(name)[-1 if last_round_only else 0 :]
        return {row for n, rows in numbered for row in rows if not self.is_forgotten(row, n)}

    def retained_rounds(self):
        """For each round: the rows of each site that is left with any."""
        rounds = []
        for number, present in enumerate(self.rounds, 1):
            kept = (
                frozenset(row for row in rows if not self.is_forgotten(row, number))
                for _, rows in sorted(present.items())
            )
            rounds.append(tuple(filter(None, kept)))
        return tuple(rounds)

    def held(self, exact):
        """The uses of rows that the model holds, if only these requests are exact."""
        first_removers = {}
        for request, removal in reversed(self.removals.items()):
            first_removers |= dict.fromkeys(self.named_by(removal), request)
        return {use for use in self.uses() if first_removers.get(use) not in exact}

    def named_by(self, removal):
        return {one for one in self.uses() if removal.names(*one)}

    def uses(self):
        numbered = enumerate(self.rounds, 1)
        return {(row, n) for n, present in numbered for rows in present.values() for row in rows}

    def _is_taken(self, row):
        """A site keeps no record of a row that was forgotten otherwise, once that is purged."""
        return any(one.names(row, 0) for one in self.removals.values())

    def _numbered(self, name):
        return [(n, present[name]) for n, present in enumerate(self.rounds, 1) if name in present]
