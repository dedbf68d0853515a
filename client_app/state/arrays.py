"""Reading and writing a site's archives of arrays. Damage is reported with the file's name."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from client_app.state.files import FORMAT, Damaged
from unlearning.io.files import replacing
from unlearning.rows.id_columns import learn_groups, stored_groups
from unlearning.rows.table import ID_COLUMNS

GROUPS = "groups"  # of ids, which a file's tables of rows name


def read_arrays(path: Path, *required: str) -> dict[str, NDArray[Any]] | None:
    """None if there is no such file. The archive's own checksums show any damage."""
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {}
            for name in archive.namelist():
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
                    member.read()  # the checksum is compared at the end
        if GROUPS in arrays:
            learn_groups(arrays[GROUPS])
        return arrays | {name: arrays[name] for name in required}
    except FileNotFoundError:
        return None
    except PermissionError:
        raise
    except Exception:  # zipfile and NumPy's parser raise many kinds
        raise Damaged(path) from None


def write_arrays(path: Path, **arrays: Any) -> None:
    tables = [one for one in arrays.values() if isinstance(one, np.ndarray) and one.dtype.names]
    groups = stored_groups(table[name] for table in tables for name in ID_COLUMNS)
    arrays.setdefault(GROUPS, groups)
    with replacing(path) as file:
        np.savez(file, format=FORMAT, **arrays)
