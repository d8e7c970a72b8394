"""Whether a cluster's head, where the driver runs, can log to the trackers of a submitted study."""

from collections.abc import Sequence

from cluster.errors import ClusterError
from cluster.storage import is_uri
from cluster.survey import Survey
from search.tracking.declared import CLIENTS, MLFLOW_URI, check_destinations, clients_of

_WANDB_LOGINS = {"WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"}


def check_trackers(names: Sequence[str], survey: Survey) -> list[str]:
    """Gives warnings. A head with an older episweep tells of no packages, and knows no trackers."""
    names = clients_of(names)
    for name in names:
        packages = CLIENTS[name].packages
        if not {*packages} & {*survey.packages}:
            raise ClusterError(
                f"--track {name} needs {packages[0]} on the head. Add `--pip {packages[0]}` to "
                "`episweep cluster init` and run `ray up` again, or install it in the head's own environment"
            )
    check_destinations(names, is_uri(survey.out or ""), survey.variables)
    warnings = []
    if "mlflow" in names and MLFLOW_URI not in survey.variables:
        warnings.append(
            f"MLflow's database will stay on the head, in {survey.out}; --env {MLFLOW_URI} names a server"
        )
    if "wandb" in names and not _WANDB_LOGINS & {*survey.variables}:
        warnings.append(
            "nothing reaches W&B unless `wandb login` was run on the head; "
            "--env WANDB_API_KEY passes your key on"
        )
    return warnings
