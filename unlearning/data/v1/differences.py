"""Telling a site where today's rules would read its data otherwise than the first ones."""

from unlearning.data.opening import open_unchecked
from unlearning.data.reading import Reading
from unlearning.data.source import Source
from unlearning.data.subjects import each_subject, people_in
from unlearning.errors import InputError, listing
from unlearning.io.problems import BadData, Problem
from unlearning.settings import NEWEST_READING

_AS_BEFORE = "This federation reads its data by the rules that it began with. A new one"


def differences(source: Source, data: str, task: str, reading: Reading) -> list[Problem]:
    """`source` is what the first rules have read."""
    newest = reading.model_copy(update={"version": NEWEST_READING, "features": ()})
    try:
        better = open_unchecked(data, task, newest)
    except InputError as error:
        causes = error.problems if isinstance(error, BadData) else [Problem(str(error))]
        return [Problem(f"{_AS_BEFORE} would refuse it: {one.text}", one.name) for one in causes]
    old = _facts(source)
    new = _facts(better)
    findings = [f"{new[name]} {name} (not {old[name]})" for name in old if old[name] != new[name]]
    if not findings and (changed := {*source.contents} - {*better.contents}):
        findings.append(f"other values in {len(changed):,} rows")
    problems = [Problem(f"{_AS_BEFORE} would find {listing(findings)}.")] if findings else []
    further = [one for one in better.warnings if one not in source.warnings]
    return problems + [Problem(f"{_AS_BEFORE} would say: {one.text}", one.name) for one in further]


def _facts(source: Source) -> dict[str, int]:
    return {
        "rows": len(source.ids),
        "test rows": int(source.in_test.sum()),
        "classes": len(source.description.classes),
        "features": len(source.description.features),
        "subjects": len(people_in(source.subjects)),
        "links of a row to a subject": sum(len(each_subject(text)) for text in source.subjects),
    }
