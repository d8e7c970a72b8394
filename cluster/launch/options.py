"""What a user may say about a cluster, checked once."""

import ipaddress
import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from cluster.errors import ClusterError
from cluster.launch import machine_types

_AWS_IMAGE = (
    "resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
)
_GCP_IMAGE = (
    "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580"
)


def ssh_range(text: str) -> str:
    """An IPv4 range in CIDR form. A lone address is a range of one."""
    try:
        network = ipaddress.IPv4Network(text, strict=False)
    except ValueError:
        raise ValueError(f"{text!r} is no IPv4 address or range, such as 203.0.113.0/24") from None
    if network.prefixlen == 0:
        raise ValueError(f"{text} is the whole internet; give the range that you connect from")
    return str(network)


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {what}")
        return text

    return AfterValidator(check)


def _without_password(requirement: str) -> str:
    if re.search(r"https?://[^/\s]+@", requirement):
        raise ValueError("a password or token in an address would be written into the launch file")
    return requirement


# Ray puts these into shell commands unquoted.
Name = Annotated[str, _matching(r"[a-z][a-z0-9-]{0,29}", "up to 30 small letters, digits and hyphens")]
Host = Annotated[str, _matching(r"\w[\w.-]*", "a host name or an IPv4 address")]
User = Annotated[str, _matching(r"\w[\w.@-]*", "a user name")]
Bucket = Annotated[
    str,
    AfterValidator(lambda text: text.removeprefix("s3://").partition("/")[0]),
    _matching(r"[a-z0-9][a-z0-9.-]+", "a bucket's name"),
]


class LaunchOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")
    provider: ClassVar[str]

    name: Name = "episweep"
    environment: str | None = None
    """A Python environment that exists on every node. With none, each node builds its own."""
    pip: list[Annotated[str, AfterValidator(_without_password)]] = []
    torch_build: Annotated[str, _matching(r"cpu|cu\d+|rocm[\d.]+", "a build, such as cu126")] | None = None
    """With none, this machine's if that is for GPUs, or else the usual one."""
    gpus: int = Field(0, ge=0)
    """On each worker."""

    @property
    def build(self) -> str | None:
        """The build of torch that the nodes are told to install."""
        return self.torch_build

    @model_validator(mode="after")
    def _leave_an_existing_environment_alone(self) -> Self:
        if self.environment and (self.pip or self.torch_build):
            raise ValueError("--pip and --torch-build cannot change an existing --environment")
        return self


class CloudOptions(LaunchOptions):
    ssh_from: list[Annotated[str, AfterValidator(ssh_range)]] = Field(min_length=1)
    ssh_user: User = "ubuntu"
    max_workers: int = Field(4, ge=1)
    idle_minutes: int = Field(5, ge=1)
    spot: bool = False
    disk_gb: int = Field(150, ge=100)
    idle_head_minutes: float = Field(60, ge=0, allow_inf_nan=False)
    head_type: str
    worker_type: str
    head_price: float | None = Field(None, gt=0, allow_inf_nan=False)
    worker_price: float | None = Field(None, gt=0, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _count_gpus(cls, given: dict[str, Any]) -> dict[str, Any]:
        kind = str(given.get("worker_type", cls.model_fields["worker_type"].default))
        own = (
            machine_types.gpus_on_gcp(kind) if cls.provider == "gcp" else machine_types.has_gpus("aws", kind)
        )
        if own is None and "gpus" not in given:
            raise ValueError(f"the name {kind} does not tell its GPUs; give --gpus")
        return {"gpus": int(own or bool(given.get("accelerator"))), **given}

    @property
    def card(self) -> str:
        return self.worker_type

    @property
    def build(self) -> str | None:
        if self.torch_build or self.environment:
            return self.torch_build
        if not self.gpus:
            return "cpu"
        return machine_types.OLD_BUILD if machine_types.is_old_card(self.card) else None

    def prices(self, region: str) -> dict[str, float | None]:
        """By machine type. None where neither the user nor the list gives one."""
        listed = machine_types.LIST_PRICES.get(region, {})
        given = [(self.head_type, self.head_price), (self.worker_type, self.worker_price)]
        return {kind: listed.get(kind) for kind, _ in given} | {kind: price for kind, price in given if price}


class AwsOptions(CloudOptions):
    provider = "aws"

    region: Annotated[str, _matching(r"[a-z]+(-[a-z]+)+-\d", "a region, such as us-east-1")] = "us-east-1"
    head_type: str = "m6i.xlarge"
    worker_type: str = "g5.xlarge"
    image: str = _AWS_IMAGE
    bucket: list[Bucket] = []

    @model_validator(mode="after")
    def _know_the_workers(self) -> Self:
        if self.gpus and not machine_types.has_gpus("aws", self.worker_type):
            raise ValueError(f"{self.worker_type} has no NVIDIA GPU; leave out --gpus for a CPU cluster")
        return self


class GcpOptions(CloudOptions):
    provider = "gcp"

    project: str
    zone: Annotated[str, _matching(r"[a-z]+-[a-z]+\d+-[a-z]", "a zone, such as us-central1-a")] = (
        "us-central1-a"
    )
    head_type: str = "n2-standard-4"
    worker_type: str = "g2-standard-8"
    worker_cpus: int | None = Field(None, ge=1)
    accelerator: str | None = None
    image: str = _GCP_IMAGE
    disk_gb: int = Field(80, ge=50)
    """The head, four workers and one that is being replaced fit a region's usual quota of 500 GB of SSD."""

    @property
    def card(self) -> str:
        return self.accelerator or self.worker_type

    @property
    def region(self) -> str:
        return self.zone.rpartition("-")[0]

    @property
    def cpus(self) -> int:
        """Ray must be told a GCP worker's size before it has started one."""
        return self.worker_cpus or machine_types.cpus_on_gcp(self.worker_type)

    @model_validator(mode="after")
    def _know_the_workers(self) -> Self:
        if not self.cpus:
            raise ValueError(f"the name {self.worker_type} does not tell its CPUs; give --worker-cpus")
        if self.gpus and not self.accelerator and not machine_types.has_gpus("gcp", self.worker_type):
            raise ValueError(f"{self.worker_type} has no GPU of its own; give --accelerator, or no --gpus")
        return self


class SshOptions(LaunchOptions):
    provider = "ssh"

    head: Host
    worker: list[Host] = []
    public_head: Host | None = None
    ssh_user: User
    ssh_key: str
    idle_head: bool = False

    @model_validator(mode="after")
    def _use_each_machine_once(self) -> Self:
        if len({self.head, *self.worker}) <= len(self.worker):
            raise ValueError("a machine is named twice among --head and --worker")
        if self.idle_head and not self.worker:
            raise ValueError("with --idle-head and no --worker, no machine would run trials")
        return self


PROVIDERS = {options.provider: options for options in (AwsOptions, GcpOptions, SshOptions)}


def launch_options(provider: str, **given: Any) -> LaunchOptions:
    """The options for `aws`, `gcp` or `ssh`. Errors name them as the command line does."""
    if provider not in PROVIDERS:
        raise ClusterError(f"no provider is called {provider!r}; choose from {', '.join(PROVIDERS)}")
    try:
        return PROVIDERS[provider](**given)
    except ValidationError as error:
        raise ClusterError("; ".join(_explain(fault, provider) for fault in error.errors())) from None


def _explain(fault: Any, provider: str) -> str:
    message = fault["msg"].removeprefix("Value error, ")
    if not fault["loc"]:
        return str(message)
    option = "--" + fault["loc"][0].replace("_", "-")
    plain = {"missing": f"{provider} needs {option}", "extra_forbidden": f"{provider} takes no {option}"}
    return plain.get(fault["type"], f"{option}: {message}")
