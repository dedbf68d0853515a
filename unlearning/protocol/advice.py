"""The commands that messages advise. Each ends its line, so that it can be pasted."""

import re
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from unlearning.protocol.targets import Target

_ADVISED = re.compile(
    r"(?<=: )fedforget (?:forget|retrain|purge|train|cancel|write-off|status)\b[^\n]*"
)

_OF_ONE_MODEL = re.compile(
    r"(?<=: )fedforget (?:retrain|train|forget '?(?:deleted|class|samples):)(?!.* --model )[^\n]*"
)


def forget_command(target: Target, method: str | None) -> str:
    """`method` is None for the federation's own."""
    at = ["--at", target.at] if target.at and target.kind != "client" else []
    return command("forget", target.written(), *at, *(["--method", method] if method else []))


def command(*words: str) -> str:
    return shlex.join(["fedforget", *words])


def with_texts(document: Any, change: Callable[[str], str]) -> Any:
    """A JSON document with each of its texts changed."""
    if isinstance(document, dict):
        return {name: with_texts(value, change) for name, value in document.items()}
    if isinstance(document, list):
        return [with_texts(value, change) for value in document]
    return change(document) if isinstance(document, str) else document


def with_options(text: str, options: Sequence[str]) -> str:
    """Complete each advised command with the options by which its reader reaches the server."""
    ending = f" {shlex.join(options)}"
    return _ADVISED.sub(lambda found: found[0].removesuffix(ending) + ending, text)


def with_model(text: str, model: str) -> str:
    """Name the model in each advised command that works on one alone."""
    return _OF_ONE_MODEL.sub(lambda found: f"{found[0]} --model {model}", text)
