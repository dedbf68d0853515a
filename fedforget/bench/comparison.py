"""Reading a benchmark's file, and working out which trainings it needs."""

import hashlib
import itertools
import json
import math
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

NO_TARGET = "none"  # of a cell that only reports its training
LARGEST_CLIENT = "client:@largest"
DRAWN_SAMPLES = re.compile(r"samples:@([1-9][0-9]{0,4})")
# Every result is wanted, however poor, and is undone before the next.
_DEFAULTS: dict[str, Value] = {"compare": True, "max-drop": 100, "fallback": "none"}
_FIXED = ("method", "seed", "state", "serve", "forget", "listen", "undo-hours")
_MOST_COMBINATIONS = 1000


class Experiment(Section):
    name: Annotated[str, Field(pattern=r"^[\w][\w. -]{0,59}$")]
    methods: Annotated[list[str], Field(min_length=1)]
    targets: list[str] = Field(default=[])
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
    experiments = [each for one in listed for each in _expanded(common, one, path, data)]
    if len({experiment.name for experiment in experiments}) < len(experiments):
        raise InputError(f"Two experiments in {path} have the same name. Rename one.")
    return [training for experiment in experiments for training in _trainings(experiment)]


def _expanded(
    common: dict[str, Any], stated: dict[str, Any], path: Path, data: Path
) -> Iterator[Experiment]:
    """An experiment for each combination of the values that its settings list."""
    try:
        experiment = Experiment.model_validate(common | stated)
        shared = Experiment.model_validate(stated | common).settings
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in error.errors())
        raise InputError(
            f"{path} is no benchmark ({listing(problems)}). See docs/methods/README.md."
        ) from None
    choices = dict(_choices(shared, path)) | dict(_choices(experiment.settings, path))
    if math.prod(map(len, choices.values())) > _MOST_COMBINATIONS:
        raise InputError(f"The lists in {path} make over {_MOST_COMBINATIONS:,} experiments.")
    for values in itertools.product(*choices.values()):
        chosen = dict(zip(choices, values, strict=True))
        varied = [f"{key}={value}" for key, value in chosen.items() if len(choices[key]) > 1]
        named = experiment.model_copy(update={"name": " ".join([experiment.name, *varied])})
        yield _checked(named, _DEFAULTS | chosen, path, data)


def _choices(table: dict[str, Any], path: Path) -> Iterator[tuple[str, list[Value]]]:
    """By setting: its one value, or those of its list."""
    for key, stated in table.items():
        if isinstance(stated, dict):
            yield from _choices({f"{key}.{name}": one for name, one in stated.items()}, path)
            continue
        listed = stated if isinstance(stated, list) else [stated]
        values = [value for one in listed for _, value in flattened({key: one}, path)]
        if not values or len({*map(str, values)}) < len(values):
            raise InputError(f"In {path}, give {key} one value or more, and each only once.")
        yield key, values


def _checked(
    experiment: Experiment, settings: dict[str, Value], path: Path, data: Path
) -> Experiment:
    for key in settings.keys() & set(_FIXED):
        raise InputError(f"The benchmark sets {key} by itself. Remove it from {path}.")
    parse_settings(settings)
    if is_path(str(settings.get("data", WRITERS))):
        settings["data"] = str((data / Path(str(settings["data"])).expanduser()).resolve())
    targets = [_absolute(target, path.parent) for target in experiment.targets]
    for method in map(load_method, experiment.methods):
        if targets and not any(_kind(target) in method.targets for target in targets):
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
    return _with_requests(experiment) if experiment.targets else _without_requests(experiment)


def _without_requests(experiment: Experiment) -> Iterator[Training]:
    for seed, method in itertools.product(experiment.seeds, experiment.methods):
        trainer = next(iter(by_training([method])))
        settings: dict[str, Value] = experiment.settings | {"method": trainer, "seed": seed}
        settings |= {"forget": "none"}
        key = _key(experiment.clients, settings)
        cell = Cell(experiment.name, NO_TARGET, method, seed, _key(key, method))
        yield Training(key, experiment.clients, settings, [cell], illustrated=False)


def _with_requests(experiment: Experiment) -> Iterator[Training]:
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
