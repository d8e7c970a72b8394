import pytest

from tests.cluster.mock_aws import aws, aws_server
from tests.search.remote.project import write_project
from tests.tiny import build_encoder

__all__ = ["aws", "aws_server"]


@pytest.fixture(scope="session")
def small_encoder(tmp_path_factory):
    return build_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def study(tmp_path, small_encoder):
    return write_project(tmp_path / "project", small_encoder)
