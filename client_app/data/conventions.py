"""A site's memory of how it has read its files: their format, decimal marks and orders of dates."""

from pathlib import Path

from client_app.state.arrays import Damaged, read_json, write_json
from unlearning.data.source import Source
from unlearning.data.tables.ways import to_remember
from unlearning.settings import Recipe

CONVENTIONS = "conventions.json"


def with_remembered(recipe: Recipe, state: Path) -> Recipe:
    return recipe.model_copy(update={"remembered": tuple(sorted(_stored(state).items()))})


def remember(source: Source, state: Path) -> None:
    earlier = _stored(state)
    if (ways := to_remember(source.plan, earlier)) != earlier:
        write_json(state / CONVENTIONS, {"ways": ways})


def _stored(state: Path) -> dict[str, str]:
    """Damage costs only the memory: a file that needs it is then refused, with the fix."""
    try:
        ways = (read_json(state / CONVENTIONS) or {}).get("ways")
    except Damaged:
        return {}
    return {key: str(way) for key, way in ways.items()} if isinstance(ways, dict) else {}
