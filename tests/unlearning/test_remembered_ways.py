"""A site goes on reading its files as it did, whatever is added or deleted."""

import datetime
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from client_app.site_checks import stored_facts
from client_app.site_settings import as_configured, with_data_settings, with_remembered
from client_app.state.database import SiteDatabase
from client_app.state.files import ModelFiles
from tests.support.files import as_csv, decoded, visits, write
from unlearning.data.opening import source_of
from unlearning.data.tables.cells import date_of
from unlearning.data.tables.ways import to_remember
from unlearning.errors import InputError
from unlearning.recipes.configuration import parse_settings

DATES = "subject,seen,label\nA,01/02/2024,a\nB,03/04/2024,b\n"
DAY_FIRST, MONTH_FIRST = "C,25/12/2024,a\n", "C,12/25/2024,a\n"


@pytest.fixture
def site(tmp_path):
    """Reads as a site does, with one state."""

    def read(data, version=2, **settings):
        recipe = parse_settings({"data": str(data), **settings}).recipe()
        (state := tmp_path / "state").mkdir(exist_ok=True)
        with closing(SiteDatabase(state)) as database:
            database.open()
            recipe = with_remembered(recipe.model_copy(update={"reading": version}), database.facts)
            source = source_of(recipe)
            database.update(ways=to_remember(source.plan, database.facts.ways))
        return source

    return read


def first_day(source):
    return date_of(float(decoded(source)[0, 0]))


@pytest.mark.parametrize(
    ("kept", "telling"),
    [
        (DATES, DAY_FIRST),
        (DATES, MONTH_FIRST),
        ("subject;dose;label\nA;1,250;a\nB;2.500;b\n", "C;0,5;a\n"),
        ("subject;dose;label\nA;1,250;a\nB;2.500;b\n", "C;0.5;a\n"),
    ],
)
def test_deleting_the_only_telling_line_changes_no_other_row(site, tmp_path, kept, telling):
    with pytest.raises(InputError, match="does not show which"):
        site(path := write(tmp_path / "Ann Lee.csv", kept))
    before = site(write(path, kept + telling))
    for ending in ("", "\n"):
        after = site(write(path, kept + ending))
        assert after.contents == before.contents[:2]
        assert "which it showed earlier" in str(after.warnings[0])
    assert b"Ann" not in (tmp_path / "state/site.db").read_bytes()
    with pytest.raises(InputError, match="does not show which"):
        source_of(parse_settings({"data": str(path)}))


def test_the_file_and_the_setting_go_before_the_memory(site, tmp_path):
    site(path := write(tmp_path / "a.csv", DATES + DAY_FIRST))
    assert first_day(site(write(path, DATES + MONTH_FIRST))) == datetime.date(2024, 1, 2)
    assert first_day(site(write(path, DATES))) == datetime.date(2024, 1, 2)
    assert first_day(site(path, **{"date-order": "day-first"})) == datetime.date(2024, 2, 1)
    with pytest.raises(InputError, match="does not show which"):
        site(path)


def test_memory_is_of_one_file_and_of_one_clear_way(site, tmp_path):
    site(write(tmp_path / "data/a.csv", DATES + DAY_FIRST).parent)
    with pytest.raises(InputError, match=r"b\.csv may have its day or its month first"):
        site(write(tmp_path / "data/b.csv", DATES).parent)
    with pytest.raises(InputError, match="does not show which"):
        site(write(tmp_path / "data/a.csv", DATES + DAY_FIRST + MONTH_FIRST))


def test_remembering_costs_no_second_reading_and_no_second_write(site, tmp_path):
    first = site(write(tmp_path / "data/a.csv", DATES + DAY_FIRST).parent)
    written = (tmp_path / "state/site.db").read_bytes()
    assert site(tmp_path / "data") is first
    assert (tmp_path / "state/site.db").read_bytes() == written


def test_memory_stays_with_the_recipe_and_out_of_its_dumps(site, tmp_path):
    site(write(tmp_path / "a.csv", DATES + DAY_FIRST))
    recipe = with_remembered(
        plain := parse_settings({"data": "digits"}), stored_facts(tmp_path / "state")
    ).recipe()
    files = ModelFiles(tmp_path / "state", tmp_path / "state")
    own = with_data_settings(as_configured(recipe, {"data": "digits"}, files), {"sheet": ""})
    assert [way for _, way in own.remembered] == ["day-first"]
    assert own.model_dump() == plain.recipe().model_dump()


@pytest.mark.parametrize("version", [1, 2])
def test_file_of_another_format_does_not_take_the_place_of_the_data(site, tmp_path, version):
    folder = write(tmp_path / "data/jan.csv", as_csv(visits())).parent
    before = site(folder, version)
    pq.write_table(pa.Table.from_pylist(visits(range(100, 110))), folder / "feb.parquet")
    after = site(folder, version)
    assert after.ids == before.ids
    assert after.plan.hidden_data.startswith("1 file that looks like data is not trained on")
    (folder / "jan.csv").unlink()
    assert site(folder, version).ids == [f"v{n}" for n in range(100, 110)]


def test_deleting_the_only_row_with_a_key_changes_no_other_row(site, tmp_path):
    common, rare = '{"age": 1, "label": "a"}\n', '{"age": 2, "gene": "HTT", "label": "b"}\n'
    stated = {"feature-columns": "age,gene"}
    with pytest.raises(InputError, match="no column gene"):
        site(path := write(tmp_path / "a.jsonl", common), **stated)
    before = site(write(path, common + rare), **stated)
    for ending in ("", "\n"):
        assert site(write(path, common + ending), **stated).contents == before.contents[:1]
    with pytest.raises(InputError, match="no column age"):
        site(write(path, common.replace("age", "years")), **stated)
