"""Every way in which earlier rules of reading differ from today's.

The rows of the federations that began under them have their ids and hashes from these rules, so
nothing in this folder may change. A reader asks for a rule by its name, and never for a version.
"""

from typing import NamedTuple


class Rules(NamedTuple):
    """Today's rules have all of these, and the first have none."""

    weighs_formats: bool  # or it takes the first format that is there, as `formats.py` does
    takes_settings: bool  # those of `DataSettings`
    reads_dicom: bool
    skips_all_litter: bool  # such as a file server's thumbnails, and fedforget's own states
    joins_spellings: bool  # of one class or one subject

    reads_cells: bool  # of any kind, or only numbers, which a network then takes as asinh
    skips_unlabelled_splits: bool
    has_subject_lists: bool  # several in a cell, in several columns, or over an image's captions
    checks_ids: bool  # that a spreadsheet has not rounded or reformatted them
    knows_tables: bool  # so that a feature named `file` is not taken for a path

    finds_splits_in_folders: bool  # of the images that a list of paths names
    joins_path_lists: bool  # so that one may add columns to another
    finds_moved_files: bool
    takes_caption_lists: bool
    reports_folder_labels: bool

    judges_images: bool  # several frames are refused, and black and white is a binary mask
    copies_ignore_annotations: bool  # an image with another mask is still a copy
    reads_all_of_coco: bool  # crowds, and an entry's further fields
    reads_all_of_parquet: bool  # `split`, paths in the place of files, and -1 for no label

    # The second rules lack these too.
    follows_dicom_display: bool  # with a table of grey values, and with a negative slope
    holds_people_out: bool  # with all their rows, where the data has no test part
    takes_summary: bool  # so that a table's columns are scaled
    reads_letters: bool  # Y and N as booleans
    knows_concept_ids: bool  # as features that hold codes


FIRST = Rules(*[False] * len(Rules._fields))
CURRENT = Rules(*[True] * len(Rules._fields))
_SINCE_THE_THIRD = Rules._fields[Rules._fields.index("follows_dicom_display") :]
SECOND = CURRENT._replace(**dict.fromkeys(_SINCE_THE_THIRD, False))


def rules_of(version: int) -> Rules:
    return {1: FIRST, 2: SECOND}.get(version, CURRENT)
