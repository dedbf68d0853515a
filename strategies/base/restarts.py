"""Restart points: the model as each further training found it.

To forget rows that came late, an exact replay begins at the last point that never saw them. The
points are a model's private parts, so a purge deletes those of the versions that held the rows.

A model has the note `restarts` only while it is exactly what its retained rows would have trained.
"""

from collections.abc import Collection
from dataclasses import replace

from strategies.messaging.model import Model

_NOTE = "restarts"  # by round: the notes of the model after that round
_MOST = 12


def begun(model: Model) -> Model:
    """For a model that has learnt nothing yet."""
    return model.with_notes(**{_NOTE: {}})


def abandoned(model: Model) -> Model:
    """For a model that is about to be edited."""
    return _without_points(model, rounds_of(model)).without(_NOTE)


def rounds_of(model: Model) -> list[int]:
    return sorted(map(int, model.notes.get(_NOTE, ())))


def last_before(model: Model, first_round: int) -> int:
    """The round of the last point that has not seen this round, or 0 if there is none."""
    return max((number for number in rounds_of(model) if number < first_round), default=0)


def with_point(model: Model, number: int) -> Model:
    """Keep the model, as it is after this round."""
    if _NOTE not in model.notes or not number:
        return model
    model = _put(model, number, _bare(model))
    return _without_points(model, rounds_of(model)[:-_MOST])


def rewound(model: Model, number: int, start: Model, names: Collection[str] | None = None) -> Model:
    """The model after this round, which for round 0 is `start`. With `names`, only those go back.

    What goes back is taken out of the later points too, until `refilled` puts it there again.
    """
    earlier = _point(model, number) if number else start
    for later in (one for one in rounds_of(model) if one > number):
        model = _put(model, later, _mixed(_point(model, later), Model(), names))
    back = _mixed(_bare(model), earlier, names)
    kept = {name: note for name, note in model.notes.items() if name == _NOTE}
    return replace(model, parts=back.parts, notes={**back.notes, **kept})


def refilled(model: Model, number: int, names: Collection[str] | None = None) -> Model:
    """For a rewound model whose replay has come to the end of this round."""
    if number not in rounds_of(model):
        return model
    return _put(model, number, _mixed(_point(model, number), _bare(model), names))


def _mixed(model: Model, other: Model, names: Collection[str] | None) -> Model:
    """The model with these parts and notes as the other has them; by default, with all."""
    if names is None:
        return other
    taken = other.without(*({*other.parts, *other.notes} - {*names}))
    return model.without(*names).with_parts(taken.parts).with_notes(**taken.notes)


def _bare(model: Model) -> Model:
    return Model(model.parts, {}, model.notes).without(_NOTE)


def _prefix(number: int) -> str:
    return f"{_NOTE}/{number}/"


def _point(model: Model, number: int) -> Model:
    prefix = _prefix(number)
    own = {name: part for name, part in model.private.items() if name.startswith(prefix)}
    parts = {name.removeprefix(prefix): part for name, part in own.items()}
    return Model(parts, {}, model.notes[_NOTE][str(number)])


def _put(model: Model, number: int, point: Model) -> Model:
    model = _without_points(model, [number])
    parts = {_prefix(number) + name: part for name, part in point.parts.items()}
    notes = model.notes[_NOTE] | {str(number): dict(point.notes)}
    return model.with_private(parts).with_notes(**{_NOTE: notes})


def _without_points(model: Model, numbers: Collection[int]) -> Model:
    if not numbers:
        return model
    prefixes = tuple(map(_prefix, numbers))
    notes = {key: one for key, one in model.notes[_NOTE].items() if int(key) not in numbers}
    parts = (name for name in model.private if name.startswith(prefixes))
    return model.without(*parts).with_notes(**{_NOTE: notes})
