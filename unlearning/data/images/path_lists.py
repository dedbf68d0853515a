"""Lists of paths: tables with a line for each image file."""

from collections.abc import Callable, Sequence
from pathlib import Path

from unlearning.data.images import annotations
from unlearning.data.images.folders import add_mask
from unlearning.data.images.paths import Images, located
from unlearning.data.images.samples import Listing, Sample
from unlearning.data.layout import Place, name_within, places_of, split_named, split_of
from unlearning.data.plan import UNUSED, Use
from unlearning.data.subjects import joined
from unlearning.data.tables.records import Records, missing_column, role_columns
from unlearning.errors import InputError, listing
from unlearning.io.problems import Problem, with_count
from unlearning.io.table import Table
from unlearning.spelling import composed

_NEEDED = {
    "segment": ("mask",),
    "retrieve": ("caption", "captions", "text"),
    "detect": ("objects",),
}


def read_path_lists(
    found: Listing, tables: Sequence[Table], split: Callable[[Path], str], images: Images, task: str
) -> Listing:
    """`split` is what a list's own name gives."""
    reading = found.reading
    plan = found.plan
    files = {table.path: _files(found, table, images, task) for table in tables}
    places = _places(found, files) if reading.rules.finds_splits_in_folders else {}

    def splits(table: Table) -> list[str]:
        if (of_table := split(table.path)) != "train" or not places:
            return [of_table] * len(table)
        return [(file and places[file.parent].split) or of_table for file in files[table.path]]

    records = Records(tables, splits, reading, plan)
    by_number = {t.path: dict(zip(t.numbers, files[t.path], strict=True)) for t in tables}
    in_test = records.in_test_by_file()
    empty = []
    skipped = set[tuple[Path, int]]()
    captioned: dict[Path, tuple[Sample, list[str]]] = {}
    listed: dict[Path | None, list[Sample]] = {}  # by the earlier lists
    joins = task == "classify" and reading.rules.joins_path_lists
    for table in sorted(records.tables, key=lambda table: joins and "label" not in table.columns):
        first = len(found.samples)
        adds_columns = joins and "label" not in table.columns
        plan.use([table.path], "list of paths")
        annotation_column = next(
            (name for name in _NEEDED.get(task, ()) if name in table.columns), ""
        )
        plan.columns |= {annotation_column: Use("annotation")} if annotation_column else {}
        texts = {
            name: table.texts(name)
            for name in table.columns
            if name not in ("path", annotation_column)
        }
        cells = table.columns.get(annotation_column, ())
        for row, number in enumerate(table.numbers):
            file = by_number[table.path][number]
            held_out = in_test[table.path][row]
            if file is None:
                empty.append(table.place(row))
                skipped.add((table.path, number))
                continue
            columns = {name: column[row] for name, column in texts.items()}
            if adds_columns and file in listed:
                _add_columns(listed[file], columns)
                continue
            sample = Sample(table.place(row), name_within(file, plan.root), held_out, columns, file)
            if task == "segment":
                add_mask(found, sample, located(composed(str(cells[row])), table.path.parent))
            elif task == "detect":
                sample.annotator = annotations.of_objects(cells[row], ())
            elif task == "retrieve" and not _is_first_caption(found, captioned, sample, cells[row]):
                if not reading.rules.has_subject_lists:  # then the first line's counts
                    skipped.add((table.path, number))
                continue
            found.samples.append(sample)
        for sample in found.samples[first:]:
            listed.setdefault(sample.file, []).append(sample)
    for table in tables:
        plan.leave_rows(table, [(table.path, number) in skipped for number in table.numbers])
    if empty:
        text = f"The path in {empty[0]} is empty. Fill it in or remove the row."
        found.problems.append(Problem(with_count(text, len(empty), "rows")))
    records.leave_others("a model of images takes no other columns")
    if task == "classify":
        _complete_labels(found, tables, places)
    used = {*found.files}
    left = (file for of_table in files.values() for file in of_table if file and file not in used)
    plan.leave(left, "its split is not used", surprising=False)
    found.searched = images.folders
    return found


def _files(found: Listing, table: Table, images: Images, task: str) -> list[Path | None]:
    """Each row's file. One that is not where it is written may be found by its name."""
    if not (names := role_columns(table, "path", found.reading)):
        raise missing_column(table, "path", found.reading)
    rules = found.reading.rules
    needed = _NEEDED.get(task, ())[: None if rules.takes_caption_lists else 1]
    if needed and (
        table.columns.keys().isdisjoint(needed) or (task == "detect" and table.delimiter)
    ):
        has = f"It has: {listing(table.columns)}."
        fix = "Give COCO JSON, JSON Lines or Parquet." if task == "detect" else has
        raise InputError(f"{table} lacks the {needed[0]} column for task={task}. {fix}")
    written = table.texts(names[0])
    directory = table.path.parent
    files = [located(text, directory) if text else None for text in written]
    missing = [row for row, file in enumerate(files) if file and not file.is_file()]
    taken = {*files}
    moved = 0
    several = []
    for row in missing if rules.finds_moved_files else ():
        matches = [file for file in images.ending_in(written[row], directory) if file not in taken]
        if len(matches) > 1 and (split := split_of(table.path, directory)):
            matches = [
                file for file in matches if split_of(file.parent, directory) == split
            ] or matches
        if len(matches) == 1:
            files[row] = matches[0]
            moved = moved + 1
        elif matches:
            several.append(row)
    if moved:
        role = f"{moved:,} of the files were found by their names"
        found.plan.warn(f"{role}, since {table} lacks their folders or endings.")
    if len(missing) - moved - len(several) == len(files) > 1 and rules.finds_moved_files:
        found.problems.append(
            Problem(
                f"The column {names[0]} of {table} names no file that is there. Check the folder "
                "and path-column or, if that column is a feature, set feature-columns."
            )
        )
    if several:
        text = f"Several images have the name in {table.place(several[0])}. Write the whole path."
        found.problems.append(Problem(text, listing((written[row] for row in several), 5)))
    return files


def _places(found: Listing, files: dict[Path, list[Path | None]]) -> dict[Path, Place]:
    folders = (file.parent for of_table in files.values() for file in of_table if file)
    places = places_of(folders, found.plan.root)
    names = {name for place in places.values() if not place.split for name in place.folders}
    if {*map(split_named, names)} - {None, "train"}:
        found.plan.warn(
            "A folder named test or val has none named train beside it, so it is no split. A "
            "split column can hold its images out."
        )
    return places


def _add_columns(samples: Sequence[Sample], columns: dict[str, str]) -> None:
    """A list without labels only says more of the images that another lists."""
    for sample in samples:
        people = joined(
            cells_of_row.get("subject", "") for cells_of_row in (sample.columns, columns)
        )
        sample.columns = columns | sample.columns | ({"subject": people} if people else {})


def _is_first_caption(
    found: Listing, captioned: dict[Path, tuple[Sample, list[str]]], sample: Sample, cell: object
) -> bool:
    """An image has a line for each of its captions, and belongs to the subjects of them all."""
    assert sample.file is not None
    first, captions = captioned.setdefault(sample.file, (sample, []))
    captions += [
        composed(c) for c in (cell if isinstance(cell, list) else [cell]) if type(c) is str
    ]
    if first is sample:
        sample.annotator = annotations.captioner(captions, sample.columns.get("label", ""))
    elif "subject" in sample.columns and found.reading.rules.has_subject_lists:
        first.columns["subject"] = joined(s.columns.get("subject", "") for s in (first, sample))
    return first is sample


def _complete_labels(found: Listing, tables: Sequence[Table], places: dict[Path, Place]) -> None:
    """Without a label column, the class is the outermost folder if those differ, or the image's."""
    reading = found.reading
    plan = found.plan
    by_folder = set()
    outermost = len({place.folders[:1] for place in places.values()} - {(), ("..",)}) > 1
    for sample in found.samples:
        if "label" not in sample.columns and sample.file is not None:
            folders = places[sample.file.parent].folders if places else ()
            folder_name = (
                folders[0 if outermost else -1] if folders else composed(sample.file.parent.name)
            )
            by_folder.add(sample.columns.setdefault("label", folder_name))
    if not (by_folder and reading.rules.reports_folder_labels):
        return
    if outermost and any(len(place.folders) > 1 for place in places.values()):
        text = "There is no label column, so each image's outermost folder is its class."
        plan.warn(text, listing(sorted(by_folder), 5))
    if all(split_of(Path(name), Path()) for name in by_folder) or by_folder == {
        composed(plan.root.name)
    }:
        raise missing_column(next(t for t in tables if "label" not in t.columns), "label", reading)
    unused = [name for name, use in plan.columns.items() if use.role == UNUSED]
    if others := [name for name in unused if name in tables[0].columns]:
        plan.warn(
            "There is no label column, so each image's folder is its class. If one of "
            f"{listing(others)} holds the classes, set label-column.",
            listing(sorted(by_folder), 5),
        )
