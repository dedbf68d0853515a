"""Rows leave a model only through a request, never return, and keep no stranger's rows out."""

import shutil
from pathlib import Path

import pytest

from tests.support import samples
from tests.support.files import write
from tests.support.ordinary_life import at_site
from tests.support.rig import OPERATOR, enrol
from tests.support.wards import coarse, measured, state_of, without

EDITS = {
    "blanked": lambda row: row | {"subject": ""},
    "ANONYMISED": lambda row: row | {"subject": "ANONYMISED"},
    "another subject": lambda row: row | {"subject": "X-77"},
    "blanked and renumbered": lambda row: row | {"subject": "", "id": f"9{row['id']}0"},
    "all renamed": lambda row: row | {"subject": "X-77", "id": f"9{row['id']}0"},
}


def edited(rows, edit):
    return [EDITS[edit](row) if row["subject"] == "P1" else row for row in rows]


@pytest.mark.parametrize("purged", [True, False])
@pytest.mark.parametrize("table", [measured, coarse])
@pytest.mark.parametrize("edit", EDITS)
def test_forgotten_rows_stay_out_under_other_names(edit, table, purged, wards):
    wards.save("north", rows := table("north", range(60)))
    rig = wards.federate()
    request = rig.forget("subject:P1", "north")
    if purged:
        rig.purge()
    wards.save("north", edited(rows, edit))
    job = rig.train()
    assert rig.digest == request["model_after"]
    assert (job["kept_out"], job["recognised"], job["admitted"]) == ({"north": 3}, {"north": 3}, {})
    rig.purge()
    assert rig.status()["kept_out"] == {"north": 3} and rig.status()["client_problems"] == {}
    assert rig.forget("subject:nobody", "north")["status"] == "nothing-held"


def test_blanked_rows_are_told_from_strangers_with_the_same_values(wards):
    wards.save("north", rows := without("id", coarse("north", range(60))))
    wards.save("south", without("id", coarse("south", range(60))))
    rig = wards.federate()
    rig.forget("subject:P1", "north")
    rig.purge()
    twins = [row | {"subject": f"N{n}"} for n, row in enumerate(rows[3:6])]
    wards.save("north", [*edited(rows, "blanked"), *twins])
    assert rig.train()["admitted"] == {"north": 3}
    assert rig.digest == wards.fresh_digest(north=[*rows[:3], *rows[6:], *twins])


@pytest.mark.parametrize("with_kit", [True, False])
def test_marks_outlast_the_loss_of_a_sites_state(with_kit, wards, tmp_path):
    rig, rows = wards.federate(), wards.rows["north"]
    if with_kit:
        enrol(list(rig.grid.nodes.values()), tmp_path / "kits", tmp_path / "unused")
    request = rig.forget("subject:P1", "north")
    rig.purge()
    shutil.rmtree(state_of(rig, "north"))
    wards.save("north", edited(rows, "all renamed"))
    assert rig.train()["recognised"] == {"north": 3}
    assert rig.digest == request["model_after"]


def test_site_that_has_lost_the_key_of_its_marks_admits_no_row_without_a_subject(wards, tmp_path):
    rig, rows = wards.federate(), wards.rows["north"]
    enrol(nodes := list(rig.grid.nodes.values()), tmp_path / "kits", tmp_path / "unused")
    request = rig.forget("subject:P1", "north")
    rig.purge()
    write(Path(nodes[0]["kit"]) / "node.key", "rotated")
    wards.save("north", edited(rows, "all renamed"))
    assert rig.train()["recognised"] == {"north": 3}  # the state has kept the key
    at_site(state_of(rig, "north"), "DELETE FROM facts WHERE name = 'marks_key'")
    wards.save("north", edited(rows, "blanked"))
    rig.train()
    assert rig.digest == request["model_after"]


def test_simulated_row_stays_out_when_its_new_id_takes_it_to_another_client(federate, tmp_path):
    data = samples.write(tmp_path / "scans.parquet", rows := samples.rows(0, 240))
    rig = federate(data=str(data), method="analytic", model="auto", analytic__width=32)
    request = rig.forget("subject:person-1")
    renamed = [r | {"id": f"new-{r['id']}", "subject": ""} for r in rows[12:24]]
    samples.write(data, [*rows[:12], *renamed, *rows[24:]])
    assert sum(rig.train()["recognised"].values()) == 12
    assert rig.digest == request["model_after"]


def test_next_months_export_adds_to_the_model_and_takes_nothing_from_it(wards):
    rig, january = wards.federate(), wards.rows["north"]
    wards.save("north", february := measured("north", range(60, 80)))
    job = rig.train()
    assert job["admitted"] == {"north": 18}
    assert job["still_held"]["north"].startswith("54 of the 72 rows")
    assert rig.digest == wards.fresh_digest(north=[*january, *february])
    assert rig.forget("subject:P1", "north")["samples"] == 3
    assert rig.forget("deleted:51", "north")["samples"] == 51
    assert rig.digest == wards.fresh_digest()


@pytest.mark.parametrize("table", [measured, coarse])
@pytest.mark.parametrize("target", ["subject", "samples"])
def test_stranger_who_gets_a_forgotten_rows_number_is_trained_on(target, table, wards, tmp_path):
    january = table("north", range(60), subject=lambda n: "A;B" if n == 10 else f"P{n // 3}")
    wards.save("north", january)
    rig = wards.federate()
    asked = "subject:A" if target == "subject" else samples.id_list(tmp_path / "ids", ["10"])
    assert rig.forget(asked, "north")["samples"] == 1
    rig.purge()
    february = table("february", range(60), subject=lambda n: f"Q{n // 3}")
    wards.save("north", february)
    job = rig.train()
    assert (job["admitted"], job["kept_out"]) == ({"north": 54}, {})
    wards.save("north", [*february, january[10] | {"id": "60", "subject": "B"}])
    job = rig.train()
    assert (job["admitted"], job["kept_out"]) == ({}, {"north": 1})


@pytest.mark.parametrize("near", [False, True])
@pytest.mark.parametrize("ids", [True, False])
def test_row_that_names_another_person_is_not_this_persons(ids, near, wards):
    rows = coarse("north", range(90), subject=lambda n: "P1;P2" if n == 3 else f"P{n // 3}")
    wards.save("north", rows := rows if ids else without("id", rows))
    rig = wards.federate()
    request = rig.forget("subject:P1", "north", near=near)
    assert (request["samples"], request["near_matches"]) == (3, 0)
    assert rig.digest == wards.fresh_digest(north=[*rows[:3], *rows[6:]])
    rig.purge()
    assert "may remain" not in rig.api.letter(OPERATOR, request["id"])["html"]


def test_row_with_many_subjects_widens_no_other_row(wards):
    def size():
        return sum(path.stat().st_size for path in state_of(rig, "north").rglob("*.np[yz]"))

    wards.save("north", rows := measured("north", range(3000)))
    rig = wards.federate()
    before = size()
    crowd = measured("north", [3000], lambda n: ";".join(f"C{k}" for k in range(99)))
    wards.save("north", [*rows, *crowd])
    assert rig.train()["admitted"] == {"north": 1}
    assert size() < 1.05 * before
    wards.save("north", rows)  # so that only the site's own records know of the row
    assert rig.forget("subject:c98", "north")["near_matches"] == 1
    assert rig.forget("subject:C98", "north")["samples"] == 1
    assert rig.digest == wards.fresh_digest()


def test_site_remembers_the_order_of_its_dates(wards):
    def dated(site):
        rows = measured(site, range(60))
        return [r | {"seen": "25/03/2024" if r["subject"] == "P1" else "04/03/2024"} for r in rows]

    wards.save("north", rows := dated("north"))
    wards.save("south", dated("south"))
    rig = wards.federate()
    rig.forget("subject:P1", "north")
    wards.save("north", [row for row in rows if row["subject"] != "P1"])
    assert rig.forget("subject:P2", "north", method="retrain")["status"] == "done"
    assert rig.status()["client_problems"] == {}


def test_file_of_another_format_hides_nothing_and_is_told_of(wards):
    rig = wards.federate()
    before = rig.digest
    samples.write(wards.files["north"] / "more.parquet", measured("north", range(60, 70)))
    assert "not trained on" in rig.train()["left_out"]["north"]
    assert rig.digest == before
