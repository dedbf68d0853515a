import pytest

from tests.flower.several_models import live_through
from tests.server_app.models.consortium import rows_of
from tests.support.files import as_csv, write


@pytest.mark.slow
def test_kits_hold_several_models_and_host_one(tmp_path):
    files = {s: write(tmp_path / f"{s}.csv", as_csv(rows_of(s))) for s in ("north", "south")}
    live_through(tmp_path, files, "P3")
