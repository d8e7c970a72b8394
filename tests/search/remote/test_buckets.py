"""Whole studies with a bucket as their output, against moto."""

import csv
import io
import json
import os
import subprocess
import sys

import pytest

import search
from cluster.errors import ClusterError
from cluster.storage import Folder
from search.errors import OutputLostError
from search.store import lock
from search.store.records import Record, read_records, write_records
from tests.cluster.machines import until
from tests.search.remote.project import slots

pytestmark = pytest.mark.slow


def episweep(*arguments):
    return [sys.executable, "-m", "search", *map(str, arguments)]


def printed(*arguments):
    return subprocess.run(episweep(*arguments), check=True, capture_output=True, text=True).stdout


@pytest.mark.ray
def test_a_study_whose_head_is_lost_goes_on_from_the_bucket_alone(aws, study, tmp_path, monkeypatch):
    uri, gate = aws.uri(f"{aws.new_bucket()}/out"), tmp_path / "gate"
    gate.mkdir()
    for number in range(3):
        (gate / f"ticket{number}").touch()
    first = {**os.environ, "GATE": str(gate), "EPISWEEP_CACHE": str(tmp_path / "first cache")}
    with subprocess.Popen(
        episweep("run", study, "--out", uri, "--workers=0", "--threads=1"), env=first
    ) as driver:
        try:
            until(lambda: driver.poll() is not None or (gate / "waiting").exists(), "the fourth trial")
        finally:
            driver.kill()
    kept = read_records(Folder(uri))["trial_id"].to_pylist()
    assert kept
    assert lock.holder(Folder(uri)) is None

    second = {**os.environ, "EPISWEEP_CACHE": str(tmp_path / "second cache")}
    subprocess.run(episweep("run", study, "--out", uri, "--workers=1", "--threads=1"), env=second, check=True)
    trained = read_records(Folder(uri))["trial_id"].to_pylist()
    assert len(trained) == len(set(trained)) == 8

    monkeypatch.setenv("EPISWEEP_CACHE", str(tmp_path / "local cache"))
    search.run(study, tmp_path / "local", workers=0, threads=1, progress=False)
    assert slots(uri) == slots(tmp_path / "local")
    table = printed("table", uri, "--format", "csv")
    assert table == printed("table", tmp_path / "local", "--format", "csv")
    assert [row["n"] for row in csv.DictReader(io.StringIO(table))] == ["2", "2"]
    assert "done" in printed("status", uri)


def test_a_study_outlasts_passing_errors_and_has_its_report_in_the_bucket(aws, study):
    uri = aws.uri(f"{aws.new_bucket()}/out")
    aws.faults = [("503 Slow Down", "SlowDown"), None, None, None, None, None] * 12
    assert search.run(study, uri, workers=0, progress=False).exit_code == 0
    assert not aws.faults
    search.report(uri)
    assert b"moods" in Folder(uri).read("report.html")


def test_over_a_thousand_record_files_are_all_pulled(aws, study, tmp_path):
    from moto.s3.models import s3_backends

    bucket = aws.new_bucket()
    uri, one = aws.uri(f"{bucket}/out"), Folder(tmp_path / "one")
    search.run(study, uri, workers=0, progress=False)
    write_records(one, [Record("earlier", "tune", "failed", 0, 0, "{}")])
    content = one.read(*one.list())
    for number in range(1001):
        s3_backends["123456789012"]["aws"].put_object(bucket, f"out/trials/0-{number}.parquet", content)
    search.pull(uri, tmp_path / "home")
    assert len(read_records(Folder(tmp_path / "home"))) == 1001 + 8
    assert {status for status, _ in slots(tmp_path / "home").values()} == {"ok"}


@pytest.mark.parametrize(
    ("fault", "message"),
    [("keys", "credentials"), ("bucket", "does not exist"), ("rights", "access is denied")],
)
def test_an_unusable_bucket_is_reported_before_any_training(
    aws, study, tmp_path, monkeypatch, fault, message
):
    uri = aws.uri("absent/out" if fault == "bucket" else f"{aws.new_bucket()}/out")
    aws.read_only = fault == "rights"
    if fault == "keys":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "mistyped")
    monkeypatch.setenv("EPISWEEP_CACHE", str(tmp_path / "cache"))
    with pytest.raises(ClusterError, match=message):
        search.run(study, uri, workers=0, progress=False)
    assert Folder(tmp_path / "cache").list() == {}


def test_a_driver_that_lost_its_lease_stops_and_leaves_the_new_one_alone(aws, monkeypatch):
    folder = Folder(aws.uri(f"{aws.new_bucket()}/out"))
    theirs = json.dumps({"host": "other", "pid": 1, "started": 0, "token": "t", "heartbeat": 0}).encode()
    with lock.locked(folder) as held:
        monkeypatch.setattr(lock, "LEASE_SECONDS", 0)  # As after a long sleep.
        held.check()
        folder.write("lock.json", theirs)
        for step in (held.check, held.renew):
            with pytest.raises(OutputLostError, match="process 1 on other"):
                step()
    assert folder.read("lock.json") == theirs
