from tests.cluster.mock_aws import aws, aws_server
from tests.search.tracking.clients import no_telemetry, wandb_online

__all__ = ["aws", "aws_server", "no_telemetry", "wandb_online"]
