"""Settings from a TOML file and from KEY=VALUE arguments."""

import codecs
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from unlearning.errors import InputError

Value = bool | int | float | str
MAX_CONFIG_BYTES = 2**20


def gather_settings(config: Path | None, arguments: Sequence[str]) -> dict[str, Value]:
    """Arguments win over the file."""
    given = dict(_flattened(_read_toml(config), config)) if config else {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            raise InputError(f"Write settings as KEY=VALUE, such as rounds=10, not {argument!r}.")
        # `flwr run` wants quotes around text, so people bring them along.
        quoted = len(value) > 1 and value[0] == value[-1] == '"' and value.count('"') == 2
        given[key.strip()] = value[1:-1] if quoted and key != "classes" else value.strip()
    return given


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_CONFIG_BYTES + 1)
        if len(raw) > MAX_CONFIG_BYTES:
            raise InputError(f"{path} is larger than 1 MiB, so it is no settings file.")
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if wide else "utf-8-sig")
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Write lines like rounds = 10 and data = "digits".'
        ) from None


def _flattened(table: dict[str, Any], path: Path, prefix: str = "") -> Iterator[tuple[str, Value]]:
    for key, value in table.items():
        if isinstance(value, dict) and not prefix:
            yield from _flattened(value, path, f"{key}.")
        elif isinstance(value, Value):
            yield prefix + key, value
        else:
            raise InputError(f"In {path}, {prefix}{key} must be text, a number, true or false.")
