"""Histories under secure aggregation, in which `analytic` has noise too."""

from collections import Counter

import torch

from client_app.analytic.release_record import ReleaseRecord
from strategies import codec
from tests.histories.machine import History, tally
from tests.histories.sites import picture_of
from tests.support.rig import enrol
from unlearning import ridge
from unlearning.methods.analytic import budget
from unlearning.privacy.masks import FEWEST_MEMBERS
from unlearning.privacy.roster import Roster
from unlearning.protocol.declarations import updates_among
from unlearning.protocol.documents import RELEASES
from unlearning.protocol.headers import ClientHeader
from unlearning.tensors import digest, summed


class PrivateHistory(History):
    staying = ("north", "south")

    def __init__(self, seed, method=None, steps=None):
        super().__init__(seed, method, steps)
        self.founders += ("central",) * self.maybe()  # with three, a departure leaves too few
        self.nonces, self.releases = set(), {0: None}  # the latter by stamp

    def patch_in(self, patch):
        super().patch_in(patch)
        write = ReleaseRecord.write

        def recorded(record, release):
            self.check_budget(release)
            self.releases |= dict.fromkeys(release.stamps[-1:], release)
            write(record, release)

        patch.setattr(ReleaseRecord, "write", recorded)

    @property
    def is_noisy(self):
        return self.method == "analytic"

    def recipe(self):
        noise = {"epsilon": 8} if self.is_noisy else {}
        return (
            super().recipe() | {"secure-aggregation": True, "fedwiper.shard-by": "sample"} | noise
        )

    def admit(self, site):
        super().admit(site)
        self.full = False  # the server takes the new roster
        enrol(list(self.rig.grid.nodes.values()), self.directory / "kits", self.rig.directory)

    def restore(self):
        super().restore()
        # A kit's start copies its roster into the state.
        Roster.read(self.directory / "kits/server").write(self.rig.directory)

    def may_undo(self):
        return not self.is_noisy

    def watch(self, client, order, reply):
        header = codec.decode_header(reply.content, ClientHeader)
        if updates_among(order.expects) and not header.failure:
            assert order.attempt.nonces[client] not in self.nonces
            self.nonces.add(order.attempt.nonces[client])
            tally["masked replies"] += 1
        if order.rows == "new" and not header.failure:
            self.counts[client, order.round] = None  # it is masked
        self.note_reply(client, order, reply)

    def needed_for(self, request):
        return set(self.sites)

    def check_analytic_waiting(self, waiting):
        """Each total needs every site."""

    def check_budget(self, release):
        assert max(release.spent.values(), default=0) <= budget.BUDGET
        assert not {*release.rows["key"].tolist()} & {*release.left["key"].tolist()}

    def check_model(self, classes):
        """With noise: the head of the retained rows' sums, worked out here, plus the draws."""
        if not self.is_noisy:
            super().check_model(classes)
            return
        form, model, draws = self.rig.server.model.form, self.rig.model, 0
        total = form.empty_sums()
        for name, facts in model.notes[RELEASES].items():
            release, retained = self.releases[facts["stamp"]], self.oracle.trained(name, True)
            if release is None:
                assert not retained
                continue
            rows = [row for row in retained if row.key in release.rows["key"]]
            assert (len(rows), len(retained) - len(rows)) == (len(release.rows), facts["withheld"])
            sums = self.sums_of(rows, form, classes)
            noise = release.with_classes(classes).noise  # a class may have left since the draw
            total = summed([*sums, noise | {"moments": noise["moments"][:, : len(classes)]}], total)
            draws += len(release.stamps)
            tally["rows withheld"] += facts["withheld"]
            tally["digests compared after a lost record"] += release.restarts
        trained = {name for name in self.sites if self.oracle.trained(name, True)}
        assert trained <= model.notes[RELEASES].keys() or len(trained) < FEWEST_MEMBERS
        head = form.noisy_head(total, draws)
        assert self.status["model"] == digest(head, self.rig.server.federation.base)

    def sums_of(self, rows, form, classes):
        sizes = Counter(row.subject for row in rows)
        for row in rows:
            pixels = torch.from_numpy(picture_of(row.file)).permute(2, 0, 1)
            with torch.no_grad():  # in a batch of the sites' size, which decides the rounding
                features = form.features(pixels.expand(form.network.rows_at_once, -1, -1, -1))[:1]
            features = torch.from_numpy(form.noise.bounded(features.numpy()))
            own = ridge.sums_of(
                [(features, torch.tensor([classes.index(row.label)]))], form.empty_sums()
            )
            weight = budget.FULL_WEIGHT // (2 * sizes[row.subject] if row.people else 1)
            yield {name: weight * tensor for name, tensor in own.items()}
