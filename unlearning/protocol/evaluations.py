"""An evaluation as tables, for the terminal, the report, the console and the model card."""

from collections.abc import Iterator, Mapping, Sequence

from unlearning.protocol.documents import Json

Table = tuple[str, list[str], list[list[str]]]  # its title, its columns and its rows
NAMES = {
    "auc": "AUC",
    "log_loss": "Log loss",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "mean_risk": "Mean risk",
    "calibration_error": "Calibration error",
    "r2": "R²",
    "rmse": "Root mean squared error",
    "mae": "Mean absolute error",
    "bias": "Mean error",
}
_LISTED_COLUMNS = 15


def for_site(evaluation: Json, client: str | None) -> Json:
    """A site is shown no other site's figures."""
    if client is None:
        return evaluation
    own = {name: one for name, one in evaluation["sites"].items() if name == client}
    return evaluation | {"sites": own}


def headline(evaluation: Json) -> str:
    figures = evaluation["figures"]
    shown = [f"{NAMES[name]} {_with_interval(figures[name])}" for name in _leading(figures)]
    return ", ".join(shown) or "too few to judge"


def side_by_side(models: Sequence[Json]) -> list[list[str]]:
    """For each figure that any of the listed models has: its name, and each one's value."""
    evaluations = [one["evaluation"] for one in models]
    rows = ([label, *(_of(one, name) for one in evaluations)] for name, label in NAMES.items())
    return [row for row in rows if {*row[1:]} - {"-"}]


def evaluation_tables(evaluation: Json) -> Iterator[Table]:
    figures = evaluation["figures"]
    title = f"On {evaluation['rows']:,} held-out rows"
    if "sensitivity" in figures:
        whose = evaluation["positive"] or "each class"
        title += f", with a threshold of {evaluation['threshold']:g} for {whose}"
    rows = [
        [label, _with_interval(figures[name]), _number(figures[name]["trivial"])]
        for name, label in NAMES.items()
        if name in figures
    ]
    if rows:
        yield title, ["Figure", "This model (95% interval)", "The trivial model"], rows
    leading = _leading(figures)
    if sites := evaluation["sites"]:
        yield _by_group("By site", "Site", sites, leading)
    if compared := {name: one for name, one in sites.items() if "alone" in one and leading}:
        columns = ["Site", "With all sites", "From its own rows alone", "From the others alone"]
        rows = [
            [name, *(_of(some, leading[0]) for some in (one, one["alone"], one.get("unseen")))]
            for name, one in compared.items()
        ]
        yield f"What each site gains, in {NAMES[leading[0]]} on its own rows", columns, rows
    if groups := evaluation["groups"]:
        yield _by_group(f"By {evaluation['by']}", "Value", groups, leading)
    if columns_found := evaluation["columns"][:_LISTED_COLUMNS]:
        rows = [[c["name"], f"{c['importance']:g}", _curve(c["curve"])] for c in columns_found]
        yield "What the model relies on", ["Column", "Importance", "Effect at some values"], rows


def _leading(figures: Json) -> list[str]:
    return [name for name in ("auc", "r2", "log_loss", "rmse") if name in figures]


def _by_group(title: str, what: str, groups: Mapping[str, Json], names: list[str]) -> Table:
    rows = [[g, f"{one['rows']:,}", *(_of(one, n) for n in names)] for g, one in groups.items()]
    return title, [what, "Rows", *map(NAMES.__getitem__, names)], rows


def _of(group: Json | None, name: str) -> str:
    return _with_interval(group["figures"][name]) if group and name in group["figures"] else "-"


def _with_interval(figure: Json) -> str:
    return f"{_number(figure['value'])} ({_number(figure['low'])} to {_number(figure['high'])})"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _curve(points: list[list[float | str]]) -> str:
    shown = points if len(points) < 4 else [points[0], points[len(points) // 2], points[-1]]
    return ", ".join(f"{effect:+.2g} at {str(cell).removesuffix('.0')}" for cell, effect in shown)
