"""Reading and writing the files of a client's state. Damage is reported with the file's name."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearning.errors import InputError, WorkError
from unlearning.io.files import replacing, write_file
from unlearning.rows.id_columns import learn_groups, stored_groups
from unlearning.rows.table import ID_COLUMNS

FORMAT = 3
GROUPS = "groups"  # of tokens, which a file's tables of rows name


class Damaged(WorkError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged.")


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


def read_json(path: Path, *required: str) -> dict[str, Any] | None:
    try:
        stored = dict(json.loads(path.read_bytes()))
        if stored["format"] > FORMAT:
            raise InputError(f"{path.parent} was written by a newer fedforget. Upgrade.")
        return stored | {name: stored[name] for name in required}
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise Damaged(path) from None


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_file(path, json.dumps(content | {"format": FORMAT}))
