"""A site's search of all that it provides, also of what it does not train on."""

from typing import NamedTuple

import numpy as np

from client_app.data.local_data import LocalData
from unlearning.data.left_out import left_out_of
from unlearning.data.reading import Reading
from unlearning.data.subjects import each_subject
from unlearning.errors import InputError
from unlearning.io.problems import without_names
from unlearning.rows.partition import partition_rows
from unlearning.rows.table import ROW, Rows, tabulate_names

_QUOTED_CHARACTERS = 2000


class Provided(NamedTuple):
    names: Rows  # a row for each id and subject in the parts that are not read into rows
    unsearched: str  # why there may be more, if so


def provided(local_data: LocalData) -> Provided:
    recipe = local_data.recipe
    try:
        if local_data.problem:
            raise local_data.problem
        source = local_data.source
        left_out = left_out_of(source, Reading.of(recipe), recipe.task)
    except InputError as error:
        return Provided(np.zeros(0, ROW), f"Its data cannot be read. {_quoted(error, recipe.data)}")
    owners = partition_rows(source, recipe, local_data.place.simulated).owners
    beyond_limit = np.flatnonzero(owners < 0).tolist()
    ids = {*left_out.ids, *(source.ids[row] for row in beyond_limit)}
    subjects = source.subjects
    people = {*left_out.subjects, *(p for row in beyond_limit for p in each_subject(subjects[row]))}
    nameless = [""] * left_out.without_subject
    names = tabulate_names(sorted(ids), [*sorted(people), *nameless], local_data.secret)
    # Where columns have shifted, an id may stand in any of them.
    if faults := local_data.faults(local_data.on_disk):
        return Provided(names, f"Some of its rows cannot be read. {_quoted(faults, recipe.data)}")
    return Provided(names, left_out.unsearched)


def _quoted(error: InputError, data: str) -> str:
    return without_names(error, data)[:_QUOTED_CHARACTERS]
