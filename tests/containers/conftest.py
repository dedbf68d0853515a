import pytest

from tests.containers import images
from tests.containers.engine import Engine


@pytest.fixture(scope="session")
def engine():
    with Engine().serving() as running:
        yield running


@pytest.fixture(autouse=True)
def current_images(engine):
    images.take_into_use(engine, images.ROOT)
