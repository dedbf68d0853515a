"""The settings that a site is started with."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from unlearning.data.opening import absolute, is_path
from unlearning.errors import InputError
from unlearning.protocol.documents import DEFAULT_MODEL, MODEL_NAME
from unlearning.protocol.places import DATA_SETS, OF_A_MODEL
from unlearning.protocol.policy import SitePolicy
from unlearning.settings import DataSettings, Device, Value

_OF_A_MODEL = re.compile(rf"({'|'.join(OF_A_MODEL)})\.({MODEL_NAME})")
_OF_A_SET = re.compile(rf"{DATA_SETS}\.({MODEL_NAME})\.(.+)")


class NodeSettings(DataSettings, SitePolicy):
    data: str = Field("", description="This site's data: a path, or a factory of a Dataset.")
    state: str = Field("fedforget-node", description="Its state directory.")
    device: Device = Field("auto", description="Where it computes.")
    weights: str = Field("", description="Its copy of the base's weights, if they are a file.")
    allow: str = Field("", description="The factories that it may import, by commas.")
    base: str = Field("", description="A copy of the server's STATE/base, in the place of a hub.")
    publish: str = Field("", description="A directory in which to keep the current model.")
    dotted: dict[str, Value] = Field({})  # those of a named data set, or of an added model

    @classmethod
    def checked(cls, given: Mapping[str, Any], prefix: str = "") -> Self:
        plain = {}
        dotted = {}
        for key, value in given.items():
            if of_a_set := _OF_A_SET.fullmatch(key):
                if of_a_set[2] != "data":
                    DataSettings.checked({of_a_set[2]: value}, f"{DATA_SETS}.{of_a_set[1]}.")
                dotted[key] = value
            elif (of_a_model := _OF_A_MODEL.fullmatch(key)) and of_a_model[2] != DEFAULT_MODEL:
                dotted[key] = value
            else:
                plain[of_a_model[1] if of_a_model else key] = value
        return super().checked(plain, prefix).model_copy(update={"dotted": dotted})

    @classmethod
    def given(cls, given: Mapping[str, Value]) -> "NodeSettings":
        """With absolute paths, of which those to read from exist."""
        settings = cls.checked(given)
        stated = {key: getattr(settings, key) for key in ("data", "state", *OF_A_MODEL)}
        stated |= settings.dotted
        sets = {found[1] for key in stated if (found := _OF_A_SET.fullmatch(key))}
        of_data = [f"{DATA_SETS}.{name}.data" for name in sorted(sets)]
        of_data += ["data"] if settings.data or not sets else []
        paths = {key: _data(key, str(stated.get(key, ""))) for key in of_data}
        for key in (key for key in stated if key.partition(".")[0] in ("state", *OF_A_MODEL)):
            paths[key] = stated[key] and str(Path(str(stated[key])).expanduser().absolute())
        _require_sound(paths)
        dotted = settings.dotted | {key: path for key, path in paths.items() if "." in key}
        plain = {key: path for key, path in paths.items() if "." not in key}
        return settings.model_copy(update=plain | {"dotted": dotted})

    @property
    def published(self) -> dict[str, Path]:
        """By model: the directory in which it is kept current."""
        found = {key.partition(".")[2]: v for key, v in self.dotted.items() if _is(key, "publish")}
        found[DEFAULT_MODEL] = self.publish
        return {model: Path(str(path)) for model, path in found.items() if path}

    def node_config(self) -> dict[str, Value]:
        """How files are read is left to the state and the federation, unless it was given."""
        fields = DataSettings.model_fields.items()
        given = self.model_fields_set
        unset = {field.alias for name, field in fields if name not in given}
        return self.dotted | {
            key: value
            for key, value in self.flat().items()
            if key not in unset and value is not None
        }


def _is(key: str, kind: str) -> bool:
    return key.partition(".")[0] == kind


def _data(key: str, stated: str) -> str:
    if not stated:
        raise InputError(f"A client needs its data. Add {key}=PATH.")
    if is_path(data := absolute(stated)) and not Path(data).exists():
        raise InputError(f"There is no data at {data}. Correct the path, or mount it.")
    return data


def _require_sound(paths: Mapping[str, str]) -> None:
    for key, path in paths.items():
        if path and _is(key, "base") and not Path(path).is_dir():
            raise InputError(
                f"There is no directory at {path}. Copy `base` from the server's state directory "
                "to there, or mount it."
            )
        others = [one for name, one in paths.items() if one and name != key]
        if path and _is(key, "publish") and any(map(Path(path).is_relative_to, others)):
            raise InputError(
                f"{key} lies within data, state or another model's directory. Give it its own."
            )
