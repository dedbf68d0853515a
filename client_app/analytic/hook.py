"""How the analytic method answers quickly at a site, and what it purges there."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from client_app.analytic import subtracting
from client_app.analytic.release_record import RELEASE_FILE, NoiseRecord, ReleaseRecord
from client_app.analytic.site import AnalyticSite
from client_app.analytic.stored_sums import SUMS_FOLDER, StoredSums, Total, discard_sums
from client_app.data import row_cache
from client_app.data.inputs import stored_feature_files
from client_app.hook import MethodHook, QuickAnswer
from client_app.site import NodeSite
from client_app.state.files import ModelFiles
from unlearning.errors import FedforgetError, Unavailable, WorkError
from unlearning.methods.analytic.steps import SUBTRACT
from unlearning.methods.analytic.targets import Targets
from unlearning.protocol.steps import THOROUGH
from unlearning.summary.rounded import Summary
from unlearning.tensors import Reply


class AnalyticHook(MethodHook):
    site = AnalyticSite
    record = NoiseRecord
    migrated_files = (RELEASE_FILE, SUMS_FOLDER)

    def quick_answer(self) -> QuickAnswer | None:
        call = self.call
        arguments = self.call.header.arguments
        if call.recipe.epsilon:  # the stored sums have no noise
            return None
        if not arguments.get(SUBTRACT) or arguments.get(THOROUGH) or call.repaired:
            return None
        return subtracting.answer(call, self._sums())

    def after_step(self, site: NodeSite, reply: Reply) -> None:
        """A site that holds nothing of this request builds its index, to be quick for the next."""
        assert isinstance(site, AnalyticSite)
        has_sent_sums = len(reply) > 1
        if has_sent_sums or not self.call.header.arguments.get(SUBTRACT):
            return
        sums = self._sums()
        is_stale = subtracting.served_since(self.call, sums) is None
        if is_stale and sums.listed and stored_feature_files(self.call.files.cache):
            with suppress(Unavailable):
                site.retained_sums()

    @contextmanager
    def purging(self) -> Iterator[None]:
        call = self.call
        reconciler = self.call.reconciler
        assert isinstance(reconciler.method_record, NoiseRecord)
        # A message's own word is not enough, since the rows could be released again after it.
        classes = call.recipe.class_names
        columns = Targets(call.recipe, Summary()).names
        reconciler.method_record.releases.purge(call.memory.purged_for_good(classes), columns)
        manifest = reconciler.manifest
        with ExitStack() as stack:
            with suppress(FedforgetError):  # a purge must work even without the base model
                if manifest and (call.files.directory / SUMS_FOLDER).exists():
                    live = reconciler.undoable.without(manifest.in_use(call.header.recorded_round))
                    stack.enter_context(self._sums().purging(manifest, live))
            discard_sums(call.files)
            yield

    @classmethod
    def checks(cls, files: ModelFiles) -> dict[str, Callable[[], str]]:
        checks = {"noise": (RELEASE_FILE, _check_noise), "sums": (SUMS_FOLDER, _check_sums)}
        return {
            name: partial(check, files)
            for name, (file, check) in checks.items()
            if (files.directory / file).exists()
        }

    def _sums(self) -> StoredSums:
        return StoredSums(self.call, self.call.files.cache)


def _check_noise(files: ModelFiles) -> str:
    record = ReleaseRecord(files.directory)
    if record.release is None:
        raise WorkError(
            f"{record.damage} Restore that file from the latest backup. Without one, start the "
            "site as it is, and `fedforget status` says what to do."
        )
    return f"Its record is whole, with {len(record.release.stamps)} draws."


def _check_sums(files: ModelFiles) -> str:
    folder = files.directory / SUMS_FOLDER
    if Total.read(folder) is None or any(map(row_cache.is_damaged, folder.glob("*.npy"))):
        raise WorkError(f"{folder} is damaged. The site rebuilds that when it next needs it.")
    return "The total and its index have their checksums."
