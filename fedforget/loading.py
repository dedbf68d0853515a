"""Loading an exported model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unlearning.export.model import ExportedModel


def load(directory: str | Path, *, allow: str | Sequence[str] = ()) -> "ExportedModel":
    """The model that `export` wrote, as a `torch.nn.Module`. Its digest is checked.

    If it is built by a factory, `allow` must name that: importing it runs its code.
    """
    from unlearning.export.model import read_model  # slow to import

    return read_model(Path(directory).expanduser(), [allow] if isinstance(allow, str) else allow)
