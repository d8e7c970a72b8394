"""`episweep cluster` and `episweep pull`."""

import json
import shlex
import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import search
from search.cli.options import Track
from search.cli.printing import Format
from search.terminal import printable_json, show, tell

if TYPE_CHECKING:
    from cluster.survey import Survey
    from search.remote.preflight import ClusterCheck
    from search.remote.submissions import Submission

app = typer.Typer(help="Launch files for `ray up`, and studies on a cluster.", no_args_is_help=True)
_VERSIONS = ("episweep", "python", "ray", "torch")


def _option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, show_default=False)


Text = str | None
Texts = list[str] | None
Cluster = Annotated[Text, _option("The launch file. Default: cluster.yaml.", "--cluster", "-c")]
Address = Annotated[Text, _option("A dashboard, http://HOST:8265, in place of a launch file.")]
JobName = Annotated[Text, typer.Argument(help="A job's id, or a study's name. Default: the latest job.")]
Follow = Annotated[bool, _option("Show the log until the job ends, and exit as it does.", "--follow", "-f")]
RetryFailed = Annotated[bool, _option("Run failed trials again.", "--retry-failed")]
Env = Annotated[Texts, _option("The name of a variable to pass on, such as HF_TOKEN. Repeatable.")]
Discard = Annotated[bool, _option("Let --down delete earlier results on the head.", "--discard-head-results")]
OtherVersion = Annotated[bool, _option("Accept an episweep other than this one.", "--allow-other-version")]
Output = Annotated[Format, typer.Option("--format")]


@app.command()
def init(
    context: typer.Context,
    provider: Annotated[str, typer.Argument(help="aws, gcp, or ssh for machines of your own.")],
    to: Annotated[Path, typer.Option(help="The file to write.")] = Path("cluster.yaml"),
    force: Annotated[bool, _option("Replace the file.", "--force")] = False,
    name: Annotated[Text, _option("The cluster's name. Default: episweep.")] = None,
    gpus: Annotated[int | None, _option("GPUs on each worker. Default: its type's, or 0 for ssh.")] = None,
    pip: Annotated[Texts, _option("A package that your methods need. Repeatable.")] = None,
    torch_build: Annotated[Text, _option("The nodes' build of torch, such as cu126 for V100s.")] = None,
    environment: Annotated[Text, _option("A Python environment on every node, to use as it is.")] = None,
    ssh_user: Annotated[Text, _option("The login. Default in a cloud: ubuntu.")] = None,
    ssh_from: Annotated[Texts, _option("Clouds: an address or range that may reach ssh. Repeatable.")] = None,
    max_workers: Annotated[int | None, _option("Clouds: the most workers at once. Default: 4.")] = None,
    idle_minutes: Annotated[int | None, _option("Clouds: when an idle worker ends. Default: 5.")] = None,
    idle_head_minutes: Annotated[
        float | None, _option("Clouds: when a head with no job ends the cluster. Default: 60; 0 is never.")
    ] = None,
    head_price: Annotated[float | None, _option("Clouds: what an hour of the head costs.")] = None,
    worker_price: Annotated[float | None, _option("Clouds: what an hour of one worker costs.")] = None,
    spot: Annotated[bool | None, _option("Clouds: spot workers.", "--spot")] = None,
    head_type: Annotated[Text, _option("Clouds: the head's machine type.")] = None,
    worker_type: Annotated[Text, _option("Clouds: the workers' machine type.")] = None,
    image: Annotated[Text, _option("Clouds: an image with NVIDIA's driver. Default: Ubuntu 24.04.")] = None,
    disk_gb: Annotated[int | None, _option("Clouds: each node's disk. Default: 150; gcp: 80.")] = None,
    region: Annotated[Text, _option("aws: the region. Default: us-east-1.")] = None,
    bucket: Annotated[Texts, _option("aws: a bucket that nodes may use. Repeatable. Default: all.")] = None,
    project: Annotated[Text, _option("gcp: the project's id.")] = None,
    zone: Annotated[Text, _option("gcp: the zone. Default: us-central1-a.")] = None,
    accelerator: Annotated[Text, _option("gcp: a GPU to attach, such as nvidia-tesla-t4.")] = None,
    worker_cpus: Annotated[int | None, _option("gcp: a worker's CPUs, if its type does not tell.")] = None,
    head: Annotated[Text, _option("ssh: the head's address, as the workers reach it.")] = None,
    public_head: Annotated[Text, _option("ssh: its address from here, if that is another.")] = None,
    worker: Annotated[Texts, _option("ssh: a worker's address. Repeatable.")] = None,
    ssh_key: Annotated[Text, _option("ssh: the private key that logs in to every machine.")] = None,
    idle_head: Annotated[bool | None, _option("ssh: run no trials on the head.", "--idle-head")] = None,
) -> None:
    """Write a launch file for `ray up`, and pack this install of episweep beside it."""
    from cluster.launch.options import launch_options
    from cluster.launch.writing import write_launch_file
    from search.remote.preflight import check

    given = {
        option: value
        for option, value in context.params.items()
        if option not in ("provider", "to", "force") and value not in (None, (), [])
    }
    packed = write_launch_file(to, launch_options(provider, **given), force=force, say=tell)
    tell(f"Wrote {to}, and packed episweep into {packed}.")
    checked = check(to)
    _tell_findings(checked)
    tell(f"Next: {'mend that, and then ' if checked.problems else ''}ray up {shlex.quote(str(to))}")


@app.command()
def pack(
    cluster: Cluster = None,
    to: Annotated[Path | None, _option("A folder, in place of the one that the launch file ships.")] = None,
) -> None:
    """Pack this install of episweep again: a wheel, and the versions of the libraries."""
    from cluster import install
    from cluster.errors import ClusterError
    from cluster.head import DEFAULT_FILE
    from cluster.launch.file import LaunchFile

    folder = to or LaunchFile.read(cluster or DEFAULT_FILE).packed
    if folder is None:
        raise ClusterError("the launch file ships no install; name a folder with --to")
    show(install.pack(folder, tell))


@app.command()
def check(
    file: Annotated[Text, typer.Argument(help="The launch file. Default: cluster.yaml.")] = None,
    live: Annotated[bool, _option("Also ask the running cluster's nodes.", "--live")] = False,
    out: Annotated[Text, _option("An output that the nodes must be able to write. Implies --live.")] = None,
    wait: Annotated[float, _option("Start a worker; give workers this many seconds. Implies --live.")] = 0,
    address: Address = None,
    env: Env = None,
    output: Output = Format.terminal,
) -> None:
    """Check a launch file offline, and a running cluster's workers, GPUs, versions and storage."""
    from search.remote.preflight import check

    checked = check(file, address=address, live=live, out=out, wait=wait, env=env or ())
    if output is Format.json:
        show(printable_json(checked.model_dump_json(indent=2)))
    elif checked.survey:
        show(_nodes_text(checked.survey))
    _tell_findings(checked)
    if checked.problems:
        raise typer.Exit(1 if checked.survey else 2)
    verdict = "has no errors, but read the warnings" if checked.warnings else "is sound"
    tell("The cluster is ready." if checked.survey else f"The launch file {verdict}. --live asks the nodes.")


@app.command()
def submit(
    context: typer.Context,
    study: Annotated[str, typer.Argument(help="A study file, or the name of a shipped study.")],
    out: Annotated[str, _option("An s3:// or gs:// URI, or a folder on the head, from its home folder.")],
    cluster: Cluster = None,
    address: Address = None,
    overrides: Annotated[Texts, _option("Change the study: key=value. Repeatable.", "--set")] = None,
    follow: Follow = False,
    deadline: Annotated[Text, _option("Stop after a duration (90m, 2h), or at an ISO time.")] = None,
    max_cost: Annotated[float | None, _option("Stop before the nodes have cost this much.")] = None,
    worker_price: Annotated[float | None, _option("An hour of one worker. Default: the file's.")] = None,
    head_price: Annotated[
        float | None, _option("An hour of the head. Default: the file's, or a worker's.")
    ] = None,
    down: Annotated[bool, _option("Take the cluster down when the study ends.", "--down")] = False,
    workers: Annotated[int | None, _option("The most workers at once.")] = None,
    threads: Annotated[int | None, _option("CPU threads for each trial.")] = None,
    gpus_per_trial: Annotated[float | None, _option("A trial's share of a GPU.")] = None,
    fuse: Annotated[int | None, _option("The most trials to train as one batched model. 1 is off.")] = None,
    wait: Annotated[float | None, _option("Seconds to wait for workers to join.")] = None,
    retry_failed: RetryFailed = False,
    track: Track = None,
    env: Env = None,
    discard_head_results: Discard = False,
    allow_other_version: OtherVersion = False,
) -> None:
    """Send a study, its local data and your own methods to a cluster, where it runs on by itself."""
    repeated: dict[str, Any] = {"overrides": overrides or (), "track": track or (), "env": env or ()}
    _conclude(search.submit(**context.params | repeated))


@app.command()
def resume(
    context: typer.Context,
    job: JobName = None,
    cluster: Cluster = None,
    address: Address = None,
    follow: Follow = False,
    retry_failed: RetryFailed = False,
    discard_head_results: Discard = False,
    allow_other_version: OtherVersion = False,
) -> None:
    """Submit a job's study again, with the same options. Only the missing trials run."""
    from search.remote import submitting

    _conclude(submitting.resume(**context.params))


@app.command("list")
def list_jobs(cluster: Cluster = None, address: Address = None, output: Output = Format.terminal) -> None:
    """List the studies submitted to a cluster."""
    from cluster.head import HeadNode
    from search.remote.submissions import submissions

    with HeadNode(cluster, address) as head:
        found = submissions(head)
    if output is Format.json:
        print(json.dumps([each.model_dump(exclude={"request"}) for each in found], indent=2))
    else:
        show(_submissions_text(found))


@app.command()
def logs(
    job: JobName = None, cluster: Cluster = None, address: Address = None, follow: Follow = False
) -> None:
    """Show a job's log."""
    from cluster.head import HeadNode
    from search.remote import submissions

    with HeadNode(cluster, address) as head:
        found = submissions.find(head, job)
        if follow:
            raise typer.Exit(submissions.follow(head, found).exit_code or 0)
        print(head.jobs.logs(found.id), end="")


@app.command()
def stop(job: JobName = None, cluster: Cluster = None, address: Address = None) -> None:
    """Stop a study cleanly. Its finished trials are kept, and the cluster stays up."""
    from cluster.head import HeadNode
    from search.remote import submissions

    with HeadNode(cluster, address) as head:
        found = submissions.find(head, job)
        if not found.is_active:
            tell(f"{found.id} has ended already: it {found.state}.")
        elif submissions.stop(head, found).is_active:
            tell(f"{found.id} was told to stop, and has not yet.")
            raise typer.Exit(1)
        else:
            tell(f"Stopped {found.id}. To go on: episweep cluster resume {found.id} {head.option}")


def _tell_findings(checked: "ClusterCheck") -> None:
    if checked.cost:
        tell(checked.cost)
    for kind, messages in (("warning", checked.warnings), ("error", checked.problems)):
        for message in messages:
            tell(f"{kind}: {message}")


def _conclude(submission: "Submission") -> None:
    if submission.is_active:
        show(submission.id)
    raise typer.Exit(submission.exit_code or 0)


def pull(
    to: Annotated[str, typer.Option(metavar="OUT", help="The folder to bring the results into.")],
    source: Annotated[
        str | None,
        typer.Argument(
            help="A URI; a folder; LAUNCH.yaml:FOLDER on that cluster's head; or LAUNCH.yaml for the study "
            "submitted last. With --cluster or --address, a folder on the head."
        ),
    ] = None,
    tables: Annotated[
        bool, typer.Option("--tables", help="Fetch just the tables, of the trials so far.")
    ] = False,
    weights: Annotated[bool, typer.Option(help="Fetch the trained weights too.")] = True,
    cluster: Cluster = None,
    address: Address = None,
) -> None:
    """Bring results home from a bucket or a head node: only what is new, also while the study runs."""
    from rich.filesize import decimal

    pulled = search.pull(source, to, cluster=cluster, address=address, tables=tables, weights=weights)
    merged = ", merged with the trials that were there" if pulled.merged else ""
    tell(
        f"Pulled {pulled.files} files ({decimal(pulled.size)}) into {pulled.out}{merged}. "
        f"The study is {pulled.state}."
    )
    for name in pulled.left_behind:
        tell(
            f"note: the files of {name} stay in the source. To log the pulled trials here, "
            f"run the study with --out {shlex.quote(pulled.out)} --track {name}"
        )


def _nodes_text(survey: "Survey") -> str:
    rows = [["node", "address", "role", "CPUs", "GPUs", *_VERSIONS]]
    for node in survey.nodes:
        role = "head" if node.is_head else "worker"
        versions = (node.versions.get(name, "?") for name in _VERSIONS)
        rows.append([node.host, node.address, role, f"{node.cpus:g}", f"{node.gpus:g}", *versions])
    return _aligned(rows)


def _submissions_text(found: Sequence["Submission"]) -> str:
    rows = [["job", "state", "started", "took", "out"]]
    for each in found:
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.started))
        took = timedelta(seconds=max(round((each.ended or time.time()) - each.started), 0))
        rows.append([each.id, each.state, started, str(took), each.out])
    return _aligned(rows)


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    """Ids and paths are never cut or wrapped: people copy them."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
