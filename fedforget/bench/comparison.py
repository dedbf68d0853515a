"""Reading a benchmark's file, and working out which trainings it needs."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from fedforget.arguments import flattened, read_toml
from unlearning.data.opening import is_path
from unlearning.errors import InputError, listing
from unlearning.protocol.targets import parse_target
from unlearning.recipes.configuration import parse_settings
from unlearning.registry import by_training, load_method
from unlearning.settings import MAX_CLIENTS, WRITERS, Section, Value

LARGEST_CLIENT = "client:@largest"
DRAWN_SAMPLES = re.compile(r"samples:@([1-9][0-9]{0,4})")
# Every result is wanted, however poor, and is undone before the next.
_DEFAULTS: dict[str, Value] = {"compare": True, "max-drop": 100, "fallback": "none"}
_FIXED = ("method", "seed", "state", "serve", "forget", "listen", "undo-hours")


class Experiment(Section):
    name: Annotated[str, Field(pattern=r"^[\w][\w. -]{0,59}$")]
    methods: Annotated[list[str], Field(min_length=1)]
    targets: Annotated[list[str], Field(min_length=1)]
    seeds: Annotated[list[int], Field(min_length=1, max_length=1000)] = Field(default=[0])
    clients: int = Field(5, ge=1, le=MAX_CLIENTS)
    settings: dict[str, Any] = Field(default={})


@dataclass(frozen=True)
class Cell:
    experiment: str
    target: str
    method: str
    seed: int
    key: str  # it changes with anything that the result depends on


@dataclass(frozen=True)
class Training:
    key: str
    clients: int
    settings: dict[str, Value]
    cells: list[Cell]
    illustrated: bool  # whether its cells get reports


def read_trainings(path: Path, data: Path) -> list[Training]:
    """Keys outside `[[experiments]]` are defaults for each of them."""
    common = read_toml(path)
    listed = common.pop("experiments", [{"name": path.stem}])
    if not isinstance(listed, list) or not all(isinstance(one, dict) for one in listed):
        raise InputError(f"In {path}, write each experiment under [[experiments]].")
    experiments = [_checked(common, one, path, data) for one in listed]
    if len({experiment.name for experiment in experiments}) < len(experiments):
        raise InputError(f"Two experiments in {path} have the same name. Rename one.")
    return [training for experiment in experiments for training in _trainings(experiment)]


def _checked(common: dict[str, Any], stated: dict[str, Any], path: Path, data: Path) -> Experiment:
    try:
        experiment = Experiment.model_validate(common | stated)
        shared = Experiment.model_validate(stated | common).settings
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in error.errors())
        raise InputError(
            f"{path} is no benchmark ({listing(problems)}). See docs/methods/README.md."
        ) from None
    settings = {
        **_DEFAULTS,
        **dict(flattened(shared, path)),
        **dict(flattened(experiment.settings, path)),
    }
    for key in settings.keys() & set(_FIXED):
        raise InputError(f"The benchmark sets {key} by itself. Remove it from {path}.")
    parse_settings(settings)
    if is_path(str(settings.get("data", WRITERS))):
        settings["data"] = str((data / Path(str(settings["data"])).expanduser()).resolve())
    targets = [_absolute(target, path.parent) for target in experiment.targets]
    for method in map(load_method, experiment.methods):
        if not any(_kind(target) in method.targets for target in targets):
            raise InputError(f"{method.name} serves none of the targets of {experiment.name}.")
    return experiment.model_copy(update={"settings": settings, "targets": targets})


def _absolute(target: str, directory: Path) -> str:
    if DRAWN_SAMPLES.fullmatch(target):
        return target
    if _kind(target) == "samples":
        target = f"samples:{(directory / target.partition(':')[2].strip()).resolve()}"
    parse_target(target)
    return target


def _kind(target: str) -> str:
    return target.partition(":")[0].strip().lower()


def _trainings(experiment: Experiment) -> Iterator[Training]:
    # A canary is planted in one target, so each then needs a training of its own.
    planted = experiment.settings.get("canary", "none") != "none"
    for seed in experiment.seeds:
        for method, served in by_training(experiment.methods).items():
            for targets in [[t] for t in experiment.targets] if planted else [experiment.targets]:
                if planted and (
                    targets[0] == LARGEST_CLIENT or DRAWN_SAMPLES.fullmatch(targets[0])
                ):
                    raise InputError(f"A canary needs a target by name, not {targets[0]}.")
                able = [
                    (t, m) for t in targets for m in served if _kind(t) in load_method(m).targets
                ]
                if planted and _kind(targets[0]) not in load_method(method).targets:
                    method = "retrain"
                settings: dict[str, Value] = experiment.settings | {"method": method, "seed": seed}
                settings |= {"forget": targets[0] if planted else "none"}
                key = _key(experiment.clients, settings)
                cells = [Cell(experiment.name, t, m, seed, _key(key, t, m)) for t, m in able]
                if cells:
                    yield Training(
                        key, experiment.clients, settings, cells, seed == experiment.seeds[0]
                    )


def _key(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]
