import random

import pytest

from tests.flower import hospitals, months

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.fixture
def patients():
    chance = random.Random(0)
    return {
        name: [
            {"subject": f"{name}-person-{n}", "label": ("no", "yes")[n % 2]}
            | {column: f"{chance.gauss(n % 2, 1):.2f}" for column in "abcd"}
            for n in range(100)
        ]
        for name in ("north", "south", "east", "west")
    }


def test_erasure_goes_on_through_ordinary_life(tmp_path, patients):
    files = {name: tmp_path / f"{name}.csv" for name in patients}
    for name, rows in patients.items():
        numbered = [{"id": f"{name}-{n}"} | row for n, row in enumerate(rows)]
        hospitals.write_rows(files[name], numbered)
    hospitals.live_through(tmp_path, files, "analytic")


def test_every_letter_of_three_months_agrees_with_the_disks(tmp_path, patients):
    letters = +months.live_through(tmp_path, patients)
    assert set(letters) == {
        "The records have been erased from the model, but a site may keep a copy",
        "The records have been removed from the current model, but a site may keep a copy",
        "The model holds nothing under this identifier",
        "The records have been removed from the current model",
        "The records have been erased from the model",
    }
