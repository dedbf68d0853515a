"""Each scene for each task that its method serves, with and without frozen stages."""

import functools
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from unlearning.data.source import Description
from unlearning.devices import use_device
from unlearning.errors import InputError
from unlearning.models.architectures import build_network
from unlearning.models.forms import TaskVectorForm
from unlearning.recipes.configuration import complete, parse_settings
from unlearning.registry import ALL_TASKS, OWN_METHODS, Method, load_method
from unlearning.rehearsal.scenes import COMMON_STEPS, scenes_of, suits
from unlearning.rehearsal.site import MadeUpSite
from unlearning.settings import RANDOM_FEATURES, Recipe, Value
from unlearning.tensors import Reply, moved

_TEXT_WIDTH = 16
_IMAGES = Description(tuple("0123"), side=0)
# With an odd number of columns, the rows of a batch lie at every alignment in memory.
_TABLE = Description(tuple("0123"), side=0, features=tuple("abcdefghijklm"))
_SETTINGS = {"fedwiper.shards": 1}  # a shard of too few rows would compute nothing


@dataclass(frozen=True)
class Case:
    scene: str
    recipe: Recipe

    def __str__(self) -> str:
        model = f"{self.recipe.model} on a table" if self.recipe.features else self.recipe.model
        return f"{self.scene} | {self.recipe.task} | {model} | {self.recipe.freeze}"

    @property
    def exact(self) -> bool:
        return load_method(self.recipe.method).guarantee == "exact"

    def run(self, device: str, rows: int) -> tuple[Reply, float]:
        """The reply, and the seconds that it took."""
        method = load_method(self.recipe.method)
        form = method.form(self.recipe)
        chosen = use_device(device, self.recipe.threads, self.exact)
        name = self.scene.partition(".")[2]
        site = MadeUpSite(form, scenes_of(method)[name](form), rows, chosen)
        step = {**COMMON_STEPS, **method.steps}[name.partition(",")[0]]
        start = time.perf_counter()
        reply = {name: moved(group, "cpu") for name, group in step(site).items()}  # it waits
        seconds = time.perf_counter() - start
        if form.network.computed_digest() != form.network.digest:
            raise RuntimeError("The step changed the base model.")
        return reply, seconds


def cases(given: Mapping[str, Value]) -> Iterator[Case]:
    """Settings that name a method, a task or `freeze` keep to that one.

    A language model cannot be made up, so `generate` is rehearsed only if it is named.
    """
    stated = parse_settings(given)
    methods = list(map(load_method, [stated.method] if "method" in given else OWN_METHODS))
    for task in [stated.task] if "task" in given else [t for t in ALL_TASKS if t != "generate"]:
        for method, scene in ((m, f"{m.name}.{name}") for m in methods for name in scenes_of(m)):
            if not (suits(scene, task) and task in method.tasks):
                continue
            if task == "generate":
                settings = parse_settings({**_SETTINGS, **given, "method": method.name})
                yield Case(scene, complete(settings, [Description((), 0, text=True)]).recipe())
                continue
            for model, data in _models(given, method, task):
                # Completed for a classifier, because retrieval would look up its text model.
                chosen = {"method": method.name, "task": "classify", "model": model}
                recipe = complete(parse_settings({**_SETTINGS, **given, **chosen}), [data]).recipe()
                width = _TEXT_WIDTH if task == "retrieve" else 0
                recipe = recipe.model_copy(update={"task": task, "text_width": width})
                if task == "regress":
                    recipe = recipe.model_copy(update={"class_names": (), "summarised": True})
                yield Case(scene, recipe)
                if "freeze" not in given and _trains_a_vector(method):
                    for cut in _first_cut(recipe.model_dump_json(by_alias=True)):
                        yield Case(scene, recipe.model_copy(update={"freeze": cut}))


def _trains_a_vector(method: Method) -> bool:
    return isinstance(method.form, type) and issubclass(method.form, TaskVectorForm)


def _models(
    given: Mapping[str, Value], method: Method, task: str
) -> list[tuple[Value, Description]]:
    """The named model, or else those that the method takes by default, each with its data."""
    if "model" in given or task != "classify":
        return [(given.get("model", "resnet18"), _IMAGES)]
    random = [(RANDOM_FEATURES, _IMAGES)] if method.random_features else []
    return [("resnet18", _IMAGES), *random, ("auto", _TABLE)]


@functools.cache
def _first_cut(recipe_json: str) -> list[str]:
    """The first stage that can be the last frozen one, if there is any."""
    try:
        network = build_network(Recipe.model_validate_json(recipe_json))
    except InputError:  # the case without frozen stages reports it
        return []
    return next(([stage.name] for stage in network.stages if network.can_cut(stage.name)), [])
