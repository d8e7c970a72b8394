"""Bringing results home from a bucket, a folder or a head node."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import DownloadColumn, Progress

from cluster.bundle import original_path
from cluster.fetching import AnySource, HeadSource, StoredSource, check_name
from cluster.head import HeadNode
from cluster.publishing import SET_ASIDE, SetAside, publish
from cluster.storage import Folder, is_uri
from search.errors import StudyError
from search.hashing import digest
from search.remote import submissions
from search.remote.merging import difference, merge
from search.store import schema
from search.store.derived import write_derived
from search.store.index import list_record_files
from search.store.manifest import Manifest, parse_manifest, read_manifest, write_manifest
from search.store.output import held, lacking
from search.store.records import counted, parse_points, read_records, write_points
from search.terminal import tell

_LAUNCH_FILE = re.compile(r"(.+?\.ya?ml)(?::(.+))?", re.DOTALL)
_RESULT_FILE = re.compile(r"([^./][^/]*/)*[^./][^/]*\.(parquet|safetensors|json|csv|md|tex|png|pdf|txt|log)")
"""Nothing else is copied, so a source cannot plant code or a hidden folder such as `.git` in the target."""
_NOT_PULLED = {schema.MLFLOW: "mlflow", schema.WANDB: "wandb"}
"""Their clients change these in place, so they can be neither copied during a run nor merged."""


@dataclass(frozen=True)
class Pulled:
    out: str
    files: int
    """How many were new."""
    size: int
    """Their bytes."""
    state: str
    """The source's: `running`, `done` or `stopped`."""
    merged: bool = False
    """Whether the folder held trials of its own."""
    left_behind: tuple[str, ...] = ()
    """The trackers whose files in the source are not copied."""


def pull(
    source: str | Path | None,
    to: str | Path,
    *,
    cluster: str | Path | None = None,
    address: str | None = None,
    tables: bool = False,
    weights: bool = True,
    progress: bool = True,
) -> Pulled:
    """Copy what is new in `source` into `to`. It is safe while the study runs, and after an interruption.

    `source` is a URI, a folder, `LAUNCH.yaml:FOLDER` on that cluster's head, or `LAUNCH.yaml` for the study
    submitted last. With `cluster` or `address` it is a folder on the head, or None for that study.
    """
    with opened(source, cluster, address) as origin:
        target = Folder(to)
        if str(origin) == str(target):
            raise StudyError(f"{to} is the source itself; pull into another folder")
        # Read before any listing, so that the files listed cover all that it counts as ended.
        theirs = manifest_of(origin, origin.read(schema.MANIFEST))
        theirs = theirs.model_copy(update={"base": original_path(theirs.base)})
        records = origin.list(schema.RECORDS)
        if tables:
            if _own_study(target, theirs, records, origin):
                raise StudyError(f"{target} holds trials of its own; pull without --tables to merge them")
            return _pull_tables(origin, target, theirs, records, progress)
        with held(target, tell):
            own = _own_study(target, theirs, records, origin)
            # A trial's files are written before its record, and are copied in that order too.
            listed = origin.list()
            wanted = lacking(target, _beside_records(listed, weights) | records)
            files, size = copy_files(origin, target, wanted, progress)
            write_points(target, parse_points(origin.read(schema.POINTS), f"{schema.POINTS} of {origin}"))
            _finish(target, merge(own, theirs, _done(target)) if own else theirs)
        if weights and isinstance(origin, HeadSource):
            origin.note_pulled(records)
    tops = {name.partition("/")[0] for name in listed}
    left = tuple(tracker for top, tracker in _NOT_PULLED.items() if top in tops)
    return Pulled(str(target), files, size, theirs.state, merged=own is not None, left_behind=left)


@contextmanager
def opened(source: str | Path | None, cluster: str | Path | None, address: str | None) -> Iterator[AnySource]:
    path = None if source is None else str(source)
    named = _LAUNCH_FILE.fullmatch(path) if path and not is_uri(path) and not Path(path).is_dir() else None
    if named and not (cluster or address):
        cluster, path = named[1], named[2]
    if path and (is_uri(path) or not (cluster or address)):
        yield StoredSource(path)
        return
    with HeadNode(cluster, address) as head:
        path = path or submissions.find(head).out
        yield StoredSource(path) if is_uri(path) else HeadSource(head, path)


def manifest_of(origin: AnySource, content: bytes | None) -> Manifest:
    if content is None:
        raise StudyError(f"{origin} holds no study, or none yet: it has no {schema.MANIFEST}")
    return parse_manifest(content, f"{schema.MANIFEST} of {origin}")


def _own_study(
    target: Folder, theirs: Manifest, records: Mapping[str, int], origin: AnySource
) -> Manifest | None:
    """The target's study if it has trials that the source lacks. An older copy of the source has none."""
    ours = read_manifest(target)
    if ours is None or (ours.name == theirs.name and list_record_files(target).keys() <= records.keys()):
        return None
    if reason := difference(ours, theirs):
        raise StudyError(f"{target} holds another study than {origin}: {reason}. Pull into another folder")
    return ours


def _beside_records(listed: Mapping[str, int], weights: bool) -> dict[str, int]:
    """Files at the top are the source's own state, or are derived again here; so are tables and figures."""
    left = {schema.RECORDS, schema.CHECKPOINTS, schema.TABLES, *(() if weights else [schema.WEIGHTS])}
    left |= {schema.INDEX_PARTS, schema.FIGURES, SET_ASIDE, *_NOT_PULLED}
    return {name: size for name, size in listed.items() if "/" in name and name.partition("/")[0] not in left}


def _pull_tables(
    origin: AnySource, target: Folder, theirs: Manifest, records: Mapping[str, int], progress: bool
) -> Pulled:
    """A run writes its tables as it ends. Until then they are made here, from a copy of its trials."""
    from search.comparison import write_tables

    listed = {} if theirs.state == "running" else origin.list(schema.TABLES)
    with tempfile.TemporaryDirectory() as folder:
        if listed:
            files = dict(_fetched(origin, listed, progress))
        else:
            copy = StoredSource(folder)
            scores = {**origin.list(schema.PREDICTIONS), **origin.list(schema.SCORES)}
            copy_files(origin, copy, {**scores, **records}, progress)
            write_manifest(copy, theirs)
            write_tables(copy)
            files = dict(copy.read_many(copy.list(schema.TABLES)))
    # A manifest there is of this very study. Without one, only the source tells two of one name apart.
    owner = [theirs.name] + [digest(str(origin))] * (not target.exists(schema.MANIFEST))
    publish(target, schema.TABLES, files, tell, owner)
    return Pulled(str(target), len(files), sum(map(len, files.values())), theirs.state)


def copy_files(
    origin: AnySource, target: Folder, wanted: Mapping[str, int], progress: bool
) -> tuple[int, int]:
    """A file in the way is set aside, unless it is the start of the new one: a cut copy, or a growing log."""
    aside, present = SetAside(target, tell), target.list()
    files = size = 0
    for name, content in _fetched(origin, wanted, progress):
        if name in present and not content.startswith(target.read(name) or b""):
            aside.move([name])
        target.write(name, content)
        files, size = files + 1, size + len(content)
    return files, size


def _fetched(origin: AnySource, wanted: Mapping[str, int], progress: bool) -> Iterator[tuple[str, bytes]]:
    for name in wanted:
        check_name(name, origin)
        if isinstance(origin, Folder):
            origin.check_no_link_out(name)
    kinds = (_RESULT_FILE, schema.EVENT_FILE)
    wanted = {name: size for name, size in wanted.items() if any(kind.fullmatch(name) for kind in kinds)}
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not (progress and console.is_terminal)
    ) as bar:
        task = bar.add_task("pulling", total=sum(wanted.values()))
        for name, content in origin.read_many(wanted):
            yield name, content
            bar.advance(task, len(content))


def _done(folder: Folder) -> set[str]:
    records = counted(read_records(folder, ["trial_id", "status", "ended"])).to_pydict()
    return {
        trial for trial, status in zip(records["trial_id"], records["status"], strict=True) if status == "ok"
    }


def _finish(target: Folder, manifest: Manifest) -> None:
    from search.comparison import write_tables

    write_manifest(target, manifest)
    write_derived(target)
    write_tables(target)
