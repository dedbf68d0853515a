import random

import pytest

from tests.flower.hospitals import live_through, write_rows


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_erasure_goes_on_through_ordinary_life(tmp_path):
    chance, files = random.Random(0), {}
    for name in ("north", "south", "east", "west"):
        rows = [
            {"id": f"{name}-{n}", "subject": f"{name}-person-{n}", "label": ("no", "yes")[n % 2]}
            | {column: f"{chance.gauss(n % 2, 1):.2f}" for column in "abcd"}
            for n in range(100)
        ]
        write_rows(files.setdefault(name, tmp_path / f"{name}.csv"), rows)
    live_through(tmp_path, files, "analytic")
