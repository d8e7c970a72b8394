import functools

import pytest


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    from tests.search.serving.converted import build_encoder

    return functools.cache(lambda family: str(build_encoder(tmp_path_factory.mktemp(family), family)))


@pytest.fixture
def workshop(tmp_path, encoders):
    from models.runtime import using_threads
    from tests.search.serving.converted import Workshop

    with using_threads(1):
        yield Workshop(tmp_path, encoders)
