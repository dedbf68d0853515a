"""The methods, and what each declares that it can do."""

import functools
import pkgutil
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, NamedTuple

from unlearning.errors import InputError, listing
from unlearning.protocol.documents import Guarantee
from unlearning.protocol.targets import KINDS, Target
from unlearning.settings import SCORES, Options, Recipe, Value

if TYPE_CHECKING:
    from unlearning.local.scene import Scene
    from unlearning.local.site import Step
    from unlearning.models.forms import Form


class Entry(NamedTuple):
    """Where a method's parts are. Named, not imported, so each side loads only its own."""

    declaration: str
    strategy: str
    hook: str = "client_app.hook:MethodHook"  # for what it keeps at a site


METHODS = {
    "fused": Entry("unlearning.methods.fused:FUSED", "strategies.fused:Fused"),
    "fedwiper": Entry("unlearning.methods.fedwiper:FEDWIPER", "strategies.fedwiper:FedWiper"),
    "analytic": Entry(
        "unlearning.methods.analytic.steps:ANALYTIC",
        "strategies.analytic:Analytic",
        "client_app.analytic.hook:AnalyticHook",
    ),
    "sata": Entry("unlearning.methods.sata:SATA", "strategies.sata:Sata"),
    "safa": Entry("unlearning.methods.sata:SAFA", "strategies.safa:Safa"),
    "foul": Entry("unlearning.methods.foul:FOUL", "strategies.foul:Foul"),
    "fucrt": Entry("unlearning.methods.fucrt:FUCRT", "strategies.fucrt:Fucrt"),
    "finetune": Entry("unlearning.methods.fedavg:FINETUNE", "strategies.finetune:Finetune"),
    "gradient-ascent": Entry(
        "unlearning.methods.ascent:GRADIENT_ASCENT", "strategies.ascent:GradientAscent"
    ),
    "federaser": Entry("unlearning.methods.history:FEDERASER", "strategies.federaser:FedEraser"),
    "fedrecovery": Entry(
        "unlearning.methods.history:FEDRECOVERY", "strategies.fedrecovery:FedRecovery"
    ),
    "fats": Entry("unlearning.methods.fats:FATS", "strategies.fats:Fats"),
    "fudp": Entry("unlearning.methods.fudp:FUDP", "strategies.fudp:Fudp"),
    "fumd": Entry("unlearning.methods.fumd:FUMD", "strategies.fumd:Fumd"),
    "retrain": Entry("unlearning.methods.fedavg:RETRAIN", "strategies.retrain:Retrain"),
}
OWN_METHODS = tuple(METHODS)
DEFAULT_METHOD = "analytic"  # wherever it serves the settings
# Another package adds a method by an entry point to its Strategy class.
METHODS |= {
    point.name: Entry(f"{point.value}.method", point.value)
    for point in entry_points(group="fedforget.methods")
    if point.name not in METHODS
}
ALL_TASKS = tuple(SCORES)
NEEDS_EACH = "it needs single sites' own updates, which secure aggregation hides"


@dataclass(frozen=True, kw_only=True)
class Method:
    """What a method declares of itself. The server and the contract tests hold it to this.

    Args:
        name: Its name in settings and commands. It must be the name that it is registered under.
        summary: One sentence on how it forgets.
        guarantee: `exact`, `approximate` or `reversible`. Say `exact` only if no published tensor
            depends on the forgotten data.
        form: The kind of model that it trains, such as `TaskVectorForm`.
        targets: The kinds of target that it serves; by default all.
        needs_data: Whether it computes on the data that it forgets.
        honours: The settings of training that it keeps to; for all of them, `TRAINING`. It is
            refused in a federation that has any other.
        only_totals: Whether the server needs only the sum or the mean of the clients' updates, and
            no client's own. Without that, it is refused under secure aggregation.
        options: Its settings, which users write as `NAME.KEY`.
        steps: By name, the functions that clients run. Each takes a `Site` and returns a `Reply`.
    """

    name: str
    summary: str
    guarantee: Guarantee
    form: "Callable[..., Form]"
    targets: tuple[str, ...] = KINDS
    tasks: tuple[str, ...] = ("classify",)
    honours: tuple[str, ...] = ()
    preparation: str | None = None  # what training must have done for it
    prepared_by: tuple[str, ...] = ()  # the methods whose training does that
    needs_data: bool = False
    only_totals: bool = False
    takes_noise: bool = False  # whether it honours `epsilon`
    is_brief: bool = False  # whether it forgets without rounds of training
    confinable: bool = True  # whether a class can be forgotten at one client alone
    options: type[Options] = Options
    steps: "Mapping[str, Step]" = field(default_factory=dict)
    # By step, from the form. Without one, the rehearsal sends the step a task vector of zeros.
    scenes: "Mapping[str, Callable[[Any], Scene]]" = field(default_factory=dict)
    defaults: Callable[[Recipe], dict[str, Any]] = lambda recipe: {}
    edits_weights: bool = True  # whether it works on the task vector of another method's training
    editable: bool = True  # whether its training keeps one task vector that such edits last in
    cumulative: bool = True  # whether rows stay in its model after a later round without them
    random_features: bool = False  # whether it takes them where it has no pretrained backbone
    averages_plainly: bool = False  # whether its preparation leaves the model that FedAvg trains
    # The settings that keep a row from the server, and whether a recipe has done that.
    protection: Mapping[str, Value] = field(default_factory=lambda: {"secure-aggregation": "true"})
    hides_rows: Callable[[Recipe], bool] = lambda recipe: recipe.secure_aggregation

    def unhonoured(self, recipe: Recipe) -> list[str]:
        return [key for key in recipe.training_settings if key not in self.honours]

    def objection(self, target: Target, recipe: Recipe) -> str | None:
        """Why this method cannot serve `target` in a federation with this recipe."""
        training = load_method(recipe.method)
        if recipe.task not in self.tasks:
            return f"it cannot do task={recipe.task}"
        if unhonoured := self.unhonoured(recipe):
            return f"it cannot honour {listing(unhonoured)}"
        if recipe.secure_aggregation and not self.only_totals:
            return NEEDS_EACH
        if target.served_as not in self.targets:
            return f"it forgets only {listing(self.targets)} targets"
        if target.at is not None and not self.confinable:
            return "it cannot forget a class at one client alone"
        if self.prepared_by and training.name not in self.prepared_by:
            return f"it needs {self.preparation} from training, which used {training.name}"
        if self.edits_weights and not training.editable:
            return f"it cannot edit the model that {training.name} trains"
        return None


@functools.cache
def load_method(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"Unknown method {name[:40]!r}. The methods are: {listing(METHODS)}.")
    method: Method = pkgutil.resolve_name(METHODS[name].declaration)
    if method.name != name:
        raise InputError(
            f"The entry point {name} leads to a method named {method.name}. Rename one."
        )
    return method


def refusal(
    name: str, why: str, target: Target, recipe: Recipe, has_data: bool = True
) -> InputError:
    """The error for a method that cannot serve a request. It names those that can."""
    usable = (m for m in map(load_method, METHODS) if has_data or not m.needs_data)
    able = [m.name for m in usable if m.name != name and m.objection(target, recipe) is None]
    return InputError(
        f"Method {name} cannot serve this request: {why}. Nothing was changed. "
        f"These methods can: {listing(able)}."
    )


def require_able(name: str, target: Target, recipe: Recipe) -> None:
    if why := load_method(name).objection(target, recipe):
        raise refusal(name, why, target, recipe)


def erasing_method(target: Target, recipe: Recipe) -> str | None:
    """What to pass as `--method` to erase the target: nothing, if the federation's own does."""
    training = load_method(recipe.method)
    return (
        None
        if training.guarantee == "exact" and not training.objection(target, recipe)
        else "retrain"
    )


def by_training(names: Iterable[str]) -> dict[str, list[str]]:
    """The methods, under the fewest trainings that serve them as their own would."""
    methods = [load_method(name) for name in names]
    wanted = Counter(training for method in methods for training in method.prepared_by)
    training_of = {
        m.name: max(m.prepared_by, key=wanted.__getitem__) for m in methods if m.prepared_by
    }
    plain = next((t for t in training_of.values() if load_method(t).averages_plainly), "retrain")
    groups: dict[str, list[str]] = {}
    for method in methods:
        groups.setdefault(training_of.get(method.name, plain), []).append(method.name)
    return groups


def own_method(target: Target, recipe: Recipe) -> str:
    """For a request that reaches several models. One whose method cannot serve it is retrained."""
    return "retrain" if load_method(recipe.method).objection(target, recipe) else recipe.method
