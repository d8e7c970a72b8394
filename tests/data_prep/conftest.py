import pytest

import data_prep
from tests.data_prep.tables import as_csv


@pytest.fixture
def write(tmp_path):
    """Writes text, bytes or rows into the test's folder."""

    def write(content, name="rows.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = as_csv(content) if isinstance(content, list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def summarise(write):
    return lambda content, name="rows.csv", **options: data_prep.summarise(
        data_prep.DataSpec(file=write(content, name), **options)
    )


@pytest.fixture
def load(write):
    return lambda content, **options: data_prep.load(data_prep.DataSpec(file=write(content), **options))
