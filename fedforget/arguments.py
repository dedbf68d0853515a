"""Settings from a TOML file and from KEY=VALUE arguments."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from unlearning.errors import InputError
from unlearning.io.text_files import read_text
from unlearning.protocol.places import DATA_SETS

Value = bool | int | float | str  # as in `unlearning.settings`, which is slow to import
MAX_CONFIG_BYTES = 2**20


def gather_settings(config: Path | None, arguments: Sequence[str]) -> dict[str, Value]:
    """Arguments win over the file."""
    given = dict(flattened(read_toml(config), config)) if config else {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            raise InputError(f"Write settings as KEY=VALUE, such as rounds=10, not {argument!r}.")
        # `flwr run` wants quotes around text, so people bring them along.
        quoted = len(value) > 1 and value[0] == value[-1] == '"' and value.count('"') == 2
        given[key.strip()] = value[1:-1] if quoted and key != "classes" else value.strip()
    return given


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, MAX_CONFIG_BYTES, "Is it a settings file?"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Write lines like rounds = 10 and data = "digits".'
        ) from None


def flattened(table: dict[str, Any], path: Path, prefix: str = "") -> Iterator[tuple[str, Value]]:
    for key, value in table.items():
        if isinstance(value, dict) and prefix in ("", f"{DATA_SETS}."):
            yield from flattened(value, path, f"{prefix}{key}.")
        elif isinstance(value, Value):
            yield prefix + key, value
        else:
            raise InputError(f"In {path}, {prefix}{key} must be text, a number, true or false.")


def absolute_model(given: Mapping[str, Value]) -> dict[str, Value]:
    """Those settings of the model that are paths, as they hold in any directory."""
    weights = str(given.get("weights", ""))
    folder = str(given.get("model", "")).removeprefix("hf:")
    found: dict[str, Value] = (
        {"weights": str(Path(weights).expanduser().absolute())} if weights else {}
    )
    is_folder = str(given.get("model", "")).startswith("hf:") and Path(folder).expanduser().is_dir()
    return found | ({"model": f"hf:{Path(folder).expanduser().absolute()}"} if is_folder else {})
