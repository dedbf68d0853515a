"""A group of settings, and how it refuses a wrong key or value."""

import difflib
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from unlearning.errors import InputError, listing

Value = bool | int | float | str
AUTO: Any = 0  # the default of a number that is chosen to suit the data, model and method
_LISTED_SETTINGS = 12


class Section(BaseModel):
    """Frozen settings whose keys are written with hyphens."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        alias_generator=lambda name: name.replace("_", "-"),
    )

    @classmethod
    def names(cls) -> list[str]:
        return [str(field.alias) for field in cls.model_fields.values() if field.description]

    @classmethod
    def checked(cls, given: Mapping[str, Any], prefix: str = "") -> Self:
        for key in given:
            if key not in cls.names():
                raise unknown_setting(prefix + key, [prefix + name for name in cls.names()])
        defaults = {field.alias: field.default for field in cls.model_fields.values()}
        stated = {k: v for k, v in given.items() if v != "auto" or defaults[k] not in (AUTO, None)}
        try:
            return cls.model_validate(stated)
        except ValidationError as error:
            reasons: dict[str, list[str]] = {}  # a value of several types has one for each
            for problem in error.errors():
                reason = problem["msg"].removeprefix("Value error, ").replace("Input", "it")
                stating = f"{prefix}{problem['loc'][0]}={problem['input']}"
                reasons.setdefault(stating, []).append(reason)
            sentences = (
                f"{key} is not valid: {', or '.join(why)}." for key, why in reasons.items()
            )
            raise InputError(" ".join(sentences)) from None

    def flat(self) -> dict[str, Any]:
        return {k: v for k, v in self.model_dump(by_alias=True).items() if k in self.names()}


def unknown_setting(key: str, valid: list[str]) -> InputError:
    close = difflib.get_close_matches(key.lower().replace("_", "-"), valid, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    known = f"The settings are: {listing(valid) or 'none'}."
    known = "docs/settings.md lists the settings." if len(valid) > _LISTED_SETTINGS else known
    return InputError(f"Unknown setting {key[:80]!r}.{hint} {known}")
