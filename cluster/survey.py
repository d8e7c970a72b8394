"""What a running cluster has, and what is wrong with it."""

import shlex
from collections.abc import Mapping
from urllib.parse import parse_qs, urlsplit

from pydantic import BaseModel, ConfigDict

from cluster import install
from cluster.errors import ClusterError, Findings
from cluster.head import HeadNode
from cluster.limits import Scaling
from cluster.storage import check_uri, is_uri

LIBRARIES = ("ray", "torch", "transformers", "numpy", "pyarrow")
MARK = "episweep-survey:"


class SurveyedNode(BaseModel):
    model_config = ConfigDict(frozen=True)

    host: str
    address: str
    is_head: bool
    cpus: float
    gpus: float
    versions: dict[str, str] = {}
    """Of Python and `LIBRARIES`; for episweep, the fingerprint of its source."""
    problems: list[str] = []


class Survey(BaseModel):
    model_config = ConfigDict(frozen=True)

    nodes: list[SurveyedNode]
    """The head is the first."""
    expected_workers: int
    refusals: tuple[str, ...] = ()
    """Why the workers that were waited for did not come."""
    has_hub_token: bool = False
    """On the head."""
    packages: tuple[str, ...] = ()
    """The names of those installed on the head."""
    variables: tuple[str, ...] = ()
    """The names of the trackers' variables that a job has there."""
    scaling: Scaling = Scaling()
    launched: bool
    """Whether `ray up` started it, so that the head can take it down."""
    rented: bool
    """Whether the head's disk ends with the cluster."""
    out: str | None
    """The output, as the head names it."""
    out_on_network_disk: bool

    @property
    def out_outlives_cluster(self) -> bool:
        if self.out is None or not is_uri(self.out):
            return self.out_on_network_disk or not self.rented
        endpoint = parse_qs(urlsplit(self.out).query).get("endpoint_override", [""])[0]
        server = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}").hostname
        own = {"localhost", "127.0.0.1", *(name for node in self.nodes for name in (node.host, node.address))}
        return not self.rented or server not in own

    @property
    def other_version(self) -> str | None:
        """What to tell the user when the head's episweep is not this machine's."""
        theirs, ours = self.nodes[0].versions["episweep"], install.fingerprint()
        if theirs == ours:
            return None
        remedy = "`ray up`" if self.launched else "install its wheel on the nodes"
        return (
            f"the cluster's episweep ({theirs}) is not this machine's ({ours}); "
            f"run `episweep cluster pack`, then {remedy}"
        )

    def findings(self) -> Findings:
        """Faults of the nodes. Workers that are missing are a warning: they may be on their way."""
        head, *workers = self.nodes
        found = Findings([f"{node.host}: {problem}" for node in self.nodes for problem in node.problems])
        found.problems += [
            f"{worker.host} has {name} {version}, and the head has {head.versions[name]}"
            for worker in workers
            for name, version in worker.versions.items()
            if version != head.versions[name]
        ]
        if len(workers) < self.expected_workers:
            why = "; ".join(self.refusals) or "`ray monitor` shows why"
            found.warnings.append(f"{len(workers)} of {self.expected_workers} workers have joined; {why}")
        return found


def take_survey(
    head: HeadNode, out: str | None = None, wait: float = 0, environment: Mapping[str, str] | None = None
) -> Survey:
    """With `wait`, first ask for a worker, and give the workers that many seconds to join."""
    if out and is_uri(out):
        check_uri(out)
    command = shlex.join(["python", "-P", "-m", "cluster.onhead.probe", str(wait), *([out] if out else [])])
    try:
        printed = head.jobs.output(f"exec {command}", wait + 300, environment)
    except ClusterError as error:
        if "No module named" not in str(error):
            raise
        raise ClusterError(
            f"episweep is not installed whole on the head; `episweep cluster pack` makes its wheel ({error})"
        ) from None
    return Survey.model_validate_json(printed.rpartition(MARK)[2].partition("\n")[0])
