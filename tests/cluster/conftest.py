from tests.cluster.mock_aws import aws, aws_server

__all__ = ["aws", "aws_server"]
