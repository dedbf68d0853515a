"""The steps in which a site only keeps its books, or tells how its data stands."""

from contextlib import suppress

from client_app.call import Call
from client_app.data.data_status import DataCheck
from client_app.data.describing import retained_description
from client_app.state.files import NOTICE
from unlearning.errors import Unavailable, WorkError
from unlearning.io.files import write_file
from unlearning.protocol.advice import forget_command, with_model
from unlearning.protocol.documents import DEFAULT_MODEL
from unlearning.protocol.targets import Target
from unlearning.tensors import Reply, packed_hashes


def remember(call: Call) -> Reply:
    """The message is sent only for the lists in its header, which the site has taken by now."""
    return {}


def open_seeds(call: Call) -> Reply:
    if not (call.masker and call.header.attempt):
        raise WorkError("It has no seeds to open without secure aggregation.")
    call.masker.open_seeds(call.header.attempt, call.header.arguments["sealed"])
    return {}


def describe(call: Call) -> Reply:
    report_data(call)
    call.report.described = retained_description(call.reconciler)
    return {}


def check_data(call: Call) -> Reply:
    report_data(call)
    return {}


def list_deleted(call: Call) -> Reply:
    """The keys of the missing rows. Nothing, if their number has changed since it was reported."""
    keys = packed_hashes(report_data(call).missing["key"])
    _, expected_shape = call.header.expects["deleted"].fields["keys"]
    return {"deleted": {"keys": keys}} if keys.shape == expected_shape else {}


def rebuild(call: Call) -> Reply:
    """Begin a new manifest from the rows on disk, if the recorded one is lost.

    What it reports of its data holds until the server has trained on the new manifest.
    """
    check = report_data(call)
    reconciler = call.reconciler
    if reconciler.manifest is not None:
        return {}
    if call.local_data.problem is not None or check.other_naming():
        raise Unavailable(str(check.blocking()))
    objection = call.policy.objection(call.recipe, reconciler.method_record.restarts)
    if objection := objection or call.policy.distrust(call.recipe):
        leaving = forget_command(Target("client", (call.place.client,)), None)
        raise Unavailable(f"{objection} Or else forget the site: {leaving}")
    reconciler.rebuild()
    call.report.manifest = reconciler.record()
    return {}


def report_data(call: Call) -> DataCheck:
    """Compare the disk with the manifest. The server is told, and so is the site's engineer."""
    check = DataCheck(call.reconciler, call.header)
    status = check.status()
    call.report.data = status
    call.report.manifest = call.reconciler.record()
    repaired = call.repaired + (call.local_data.damaged if status.reconciled else [])
    lines = [f"{damage} It has been rebuilt." for damage in repaired]
    notice = "\n".join(filter(None, [*lines, status.left_out, status.blocking]))
    if notice and call.header.model != DEFAULT_MODEL:
        notice = f"The model {call.header.model}: {with_model(notice, call.header.model)}"
    path = call.files.home / NOTICE
    with suppress(OSError):  # the server is told in any case
        if not notice:
            path.unlink(missing_ok=True)
        elif not path.exists() or path.read_bytes() != notice.encode():
            write_file(path, notice)
    return check
