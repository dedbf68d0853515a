"""Loading an exported model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unlearning.export.model import ExportedModel


def load(directory: str | Path, *, allow: str | Sequence[str] = ()) -> "ExportedModel":
    """Load a model that `export` wrote, and check its digest.

    Args:
        directory: The export, or the ZIP file of one that the console has saved.
        allow: The factories, as `MODULE:FUNCTION`, that may be imported. A model that is built by
            one loads only if it is named here, because importing it runs its code.

    Returns:
        A `torch.nn.Module` that also has `prepare`, `predict`, `classes`, `columns`, `task` and
        `digest`.

    Raises:
        InputError: The export is incomplete, changed or too new, or its factory is not allowed.
    """
    from unlearning.export.model import read_model  # slow to import

    return read_model(Path(directory).expanduser(), [allow] if isinstance(allow, str) else allow)
