"""A site's purge: deleting all that it derived from purged rows, and every superseded model."""

import shutil
from pathlib import Path

from client_app.call import Call
from client_app.data.row_cache import purge_row_caches
from client_app.hook import hook_of
from client_app.state.manifest import Manifest
from client_app.state.migration import remove_leftovers
from unlearning.export.published import purge_published
from unlearning.io.files import remove_partial_files
from unlearning.tensors import Reply


def purge(call: Call) -> Reply:
    """The purge's id is stored last, since repeating it to the server confirms all of this."""
    files = call.files
    arguments = call.header.arguments
    remove_partial_files(files.state)
    remove_leftovers(files.state)
    files.parts.keep(arguments["parts"])
    files.kept.keep(arguments["handles"])
    for scratch in files.scratches():
        shutil.rmtree(scratch)

    call.reconciler.purge()
    on_disk = call.local_data.purge()
    manifest = call.reconciler.manifest or Manifest()
    in_model = manifest.in_use(call.header.recorded_round)
    with hook_of(call.recipe)(call).purging():
        purge_row_caches(files.cache, on_disk["key"], in_model["key"])
    call.memory.compact()
    if call.header.manifest is not None:  # the server's digest of it covers the purged rows
        call.report.manifest = call.reconciler.record()

    publishing_to = Path(call.config["publish"]) if call.config.get("publish") else None
    purge_published(files.state, publishing_to, arguments["models"])
    call.database.update(purge=arguments["id"])
    return {}
