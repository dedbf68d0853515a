"""All that decides how a data set is read, apart from its files."""

import re
from typing import Self

from unlearning.data.v1.rules import Rules, rules_of
from unlearning.io.table import column_name
from unlearning.settings import NEWEST_READING, USUAL_TOKENS, DataSettings, Recipe
from unlearning.settings.data import entries_in

PATH_COLUMNS = ("path", "file", "file_name", "filename", "image")
ROLES = ("label", "id", "subject", "path", "split")
TABLE_ROLES = tuple(role for role in ROLES if role != "path")
MESSAGES = "messages"  # the column of a conversation
FORMAT = "format"  # among what is remembered
NUMBERED = r"[ _.-]?(id|no|nr|nbr|num|number)\.?"
PERSON = re.compile(  # a column's name
    rf"(# ?)?((pat|patient|subject|person|participant|customer|user)({NUMBERED})?|mrn)"
)


class Reading(DataSettings):
    version: int = NEWEST_READING
    features: tuple[str, ...] = ()  # once a federation has fixed them
    dropped_features: tuple[int, ...] = ()  # the places of the columns that it has dropped since
    remembered: tuple[tuple[str, str], ...] = ()  # from the `Plan.ways` of earlier readings
    partition_column: str = ""
    numbers_only: bool = False  # whether a column needs numbers to be a feature by default
    generates: bool = False  # whether the rows are for a language model
    max_tokens: int = 0  # of a model that takes tokens
    outcome: str = ""  # the task, if its label is a number or a list
    group_column: str = ""  # a feature whose texts are wanted too

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        scheme, _, column = recipe.partition.partition(":")
        return cls.model_construct(
            **{name: getattr(recipe, name) for name in DataSettings.model_fields},
            version=recipe.reading,
            features=recipe.features,
            dropped_features=recipe.dropped_features,
            remembered=recipe.remembered,
            partition_column=column_name(column) if scheme == "column" else "",
            numbers_only=bool(recipe.factory or recipe.weights),
            outcome=recipe.task if recipe.has_outcomes else "",
            generates=recipe.task == "generate",
            max_tokens=recipe.max_tokens or USUAL_TOKENS * (recipe.task == "generate"),
        )

    @property
    def rules(self) -> Rules:
        return rules_of(self.version)

    @property
    def last_format(self) -> str:
        """The ending of the tables that were read from this folder before, if that is known."""
        return dict(self.remembered).get(FORMAT, "")

    def named(self, role: str) -> list[str]:
        """The columns that the settings give a role."""
        setting: str = getattr(self, f"{role}_column")
        if role == "subject" or (role == "label" and self.outcome == "multilabel"):
            return names_in(setting)
        return [column_name(setting)] if setting else []

    def candidates(self, role: str) -> list[str]:
        return self.named(role) or list(PATH_COLUMNS if role == "path" else [role])

    @property
    def inputs(self) -> list[str]:
        """The columns that the model is known to read."""
        return [*self.features, *self.named("text")]

    @property
    def ignored(self) -> list[str]:
        return names_in(self.ignore_columns)

    @property
    def prose(self) -> list[str]:
        """The columns that may hold running text."""
        if not self.generates:
            return self.named("text")
        roles = ("prompt", "completion", "text")
        return [*(name for role in roles for name in self.candidates(role)), MESSAGES]

    @property
    def is_table(self) -> bool:
        """Whether the data is known to have no images."""
        return bool(self.inputs) or self.generates

    @property
    def header_names(self) -> list[str]:
        """A row with any of these is a header."""
        if self.generates:
            return self.prose
        return [*self.candidates("path"), *self.candidates("label"), *self.inputs]

    @property
    def column_settings(self) -> list[str]:
        of_columns = ("-column", "-columns", "recode", "gaps", "unlabelled-rows")
        return [key for key in self.stated() if key.endswith(of_columns)]


def names_in(setting: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(column_name, entries_in(setting)))))


NEWEST = Reading.model_construct()
