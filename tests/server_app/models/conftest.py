import pytest

from tests.server_app.models.consortium import Consortium


@pytest.fixture
def consortium(deploy, tmp_path):
    return Consortium(deploy, tmp_path / "tables")
