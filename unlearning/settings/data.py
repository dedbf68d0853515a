"""The settings by which files are read. A site may have its own."""

import csv
import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from unlearning.settings.section import AUTO, Section

_ENTRIES = {
    "rename_columns": (r"[^:]+:[^:]+", "geschlecht:sex"),
    "recode": (r"[^:]+:.+=[^=]*", "sex:M=male"),
    "scale_columns": (r"[^:]+: *[0-9]{1,9}(\.[0-9]+)?", "chol:38.67"),
}


def entries_in(setting: str) -> list[str]:
    cells = next(csv.reader([setting.replace("\n", " ")], skipinitialspace=True), [])
    return [cell.strip() for cell in cells if cell.strip()]


class DataSettings(Section):
    """How files are read. The federation's hold wherever a site has none of its own."""

    label_column: str = Field("", description="The column of the classes; `label` if empty.")
    id_column: str = Field("", description="The column of the samples' ids; `id` if empty.")
    subject_column: str = Field(
        "", description="The columns that name people, in CSV; `subject` if empty."
    )
    path_column: str = Field(
        "", description="The column of the images; `path`, `image` or the like if empty."
    )
    split_column: str = Field(
        "", description="The column that says train, test or val; `split` if empty."
    )
    text_column: str = Field("", description="The column of the texts to classify or to learn.")
    prompt_column: str = Field("", description="The column of the prompts; `prompt` if empty.")
    completion_column: str = Field(
        "", description="The column of their completions; `completion` if empty."
    )
    ignore_columns: str = Field("", description="Columns to leave unused, in CSV.")
    feature_columns: str = Field(
        "", description="A table's features, in CSV; all columns without a role if empty."
    )
    rename_columns: str = Field("", description="Pairs such as `geschlecht:sex`, in CSV.")
    recode: str = Field("", description="Cells to replace, such as `sex:M=male`, in CSV.")
    gaps: str = Field("", description="Marks for a gap, such as `-999` or `chol:0`, in CSV.")
    scale_columns: str = Field("", description="Factors for units, such as `chol:38.67`, in CSV.")
    code_columns: str = Field("", description="Features whose numbers are codes, in CSV.")
    unlabelled_rows: Literal["refuse", "skip"] = Field(
        "refuse", description="Whether a row with an empty label is a fault, or is left out."
    )
    sheet: str = Field("", description="The sheet of a workbook that has several.")
    encoding: str = Field("", description="Of the data's text files; UTF-8 if empty.")
    decimal: Literal["auto", "point", "comma"] = Field(
        "auto", description="A table's decimal mark, which decides what 1,234 means."
    )
    date_order: Literal["auto", "day-first", "month-first"] = Field(
        "auto", description="What 01/02/2024 means in a table."
    )
    bit_depth: int = Field(AUTO, description="The bits that deep images use, from 8 to 32.")
    masks: Literal["numbers", "binary"] = Field(
        "numbers", description="Whether masks hold class numbers, or are black and white."
    )
    dicom_issuers: Literal["auto", "join", "apart"] = Field(
        "auto", description="Whether one PatientID from two issuers is one person."
    )

    @field_validator("bit_depth")
    @classmethod
    def _bits(cls, value: int) -> int:
        if value != AUTO and not 8 <= value <= 32:
            raise ValueError("give from 8 to 32 bits, or auto")
        return value

    @field_validator(*_ENTRIES)
    @classmethod
    def _well_formed(cls, value: str, info: Any) -> str:
        pattern, example = _ENTRIES[info.field_name]
        if not all(re.fullmatch(pattern, entry) for entry in entries_in(value)):
            raise ValueError(f"write entries such as {example}, with commas between them")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            b"a".decode(value or "utf-8", "ignore")
        except (LookupError, UnicodeError):
            raise ValueError("name a text encoding, such as cp1252, latin-1 or utf-16") from None
        return value

    @classmethod
    def checked(cls, given: Mapping[str, Any], prefix: str = "") -> Self:
        """An empty value of these settings, or a bit-depth of `auto`, states the default."""
        fields = {field.alias: (name, field) for name, field in DataSettings.model_fields.items()}
        reset = [k for k, v in given.items() if k in fields and v in ("", fields[k][1].default)]
        if given.get("bit-depth") == "auto":
            reset.append("bit-depth")
        settings = super().checked({k: v for k, v in given.items() if k not in reset}, prefix)
        return settings.model_copy(update={fields[k][0]: fields[k][1].default for k in reset})

    def stated(self) -> dict[str, Any]:
        """Those of them that differ from their defaults."""
        of_data = set(DataSettings.model_fields)
        return self.model_dump(by_alias=True, include=of_data, exclude_defaults=True)
