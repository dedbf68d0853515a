"""A site's purge: deleting all that it derived from purged rows, and every superseded model."""

import shutil
from pathlib import Path

from client_app.call import Call
from client_app.data.row_cache import purge_row_caches
from client_app.hook import hook_of
from client_app.state.base import release_base
from client_app.state.files import NOTICE, WARNINGS, ModelFiles
from client_app.state.manifest import Manifest
from client_app.state.migration import remove_leftovers
from unlearning.export.published import purge_published
from unlearning.io.files import remove_partial_files, sync_directory
from unlearning.protocol.places import of_model
from unlearning.tensors import Reply


def purge(call: Call) -> Reply:
    """The purge's id is stored last, since repeating it to the server confirms all of this."""
    state = call.files.state
    arguments = call.header.arguments
    remove_partial_files(state)
    remove_leftovers(state)
    for files in {call.files, *ModelFiles.all_in(state)}:
        if files.name not in arguments["live"]:
            _remove_model(call, files)
    if not call.header.retired:
        _purge_model(call)
    call.database.update(purge=arguments["id"])
    return {}


def _remove_model(call: Call, files: ModelFiles) -> None:
    """One that is retired, or that a restored server does not know."""
    purge_published(files.state, _publishing_to(call, files), (), files.name)
    call.database.remove_model(files.name)
    release_base(files.home / "base")
    for name in (NOTICE, WARNINGS):
        (files.home / name).unlink(missing_ok=True)
    for directory in (files.home / "base", files.directory):
        if directory.exists():
            shutil.rmtree(directory)
            sync_directory(directory.parent)


def _purge_model(call: Call) -> None:
    files = call.files
    arguments = call.header.arguments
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
    purge_published(files.state, _publishing_to(call, files), arguments["models"], files.name)


def _publishing_to(call: Call, files: ModelFiles) -> Path | None:
    directory = call.config.get(of_model("publish", files.name))
    return Path(directory) if directory else None
