import json
import subprocess
from types import SimpleNamespace

import pytest

from cluster import fetching, head
from cluster.errors import ClusterError
from cluster.fetching import HeadSource
from cluster.head import HeadNode
from tests.cluster.mock_aws import serving

ODD_NAMES = ["-rf", "a b/c'd\"$(touch x)`e`;*", "new\nline", "back\\nslash", "žluť", "x" * 150, "1 ./2"]


@pytest.fixture
def shell_here(tmp_path, bare_path, gnu_tools):
    """A head that is a shell on this machine."""
    environment = {"HOME": tmp_path, "PATH": bare_path}
    return SimpleNamespace(run=lambda line: subprocess.check_output(["bash", "-c", line], env=environment))


@pytest.mark.parametrize("form", ["{}", "~/{}", "HOME/{}"])
def test_any_name_on_the_head_stays_text(tmp_path, shell_here, monkeypatch, form):
    monkeypatch.setattr(fetching, "_BATCH_FILES", 3)
    folder = "out; $(touch y) 'z'"
    files = {name: name.encode() + bytes(range(256)) for name in ODD_NAMES}
    for name, content in (files | {".half.partial": b""}).items():
        (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / name).write_bytes(content)
    source = HeadSource(shell_here, form.replace("HOME", str(tmp_path)).format(folder))
    assert source.list() == {name: len(content) for name, content in files.items()}
    assert dict(source.read_many({"vanished": 1, **source.list()})) == files


def test_a_missing_folder_on_the_head_is_empty(shell_here):
    source = HeadSource(shell_here, "absent")
    assert (source.list(), source.read("manifest.json")) == ({}, None)


@pytest.mark.parametrize(
    ("status", "message"),
    [("401 No", "refused the token"), ("200 OK", "not Ray's"), ("500 No", "answered 500")],
)
def test_a_dashboards_refusal_is_explained(status, message, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "hunter2")
    seen = []

    def answer(request, respond):
        seen.append(request["HTTP_AUTHORIZATION"])
        respond(status, [])
        return [b"<html>"]

    with serving(answer) as endpoint, HeadNode(address=f"http://{endpoint}") as reached:
        with pytest.raises(ClusterError, match=message) as caught:
            reached.jobs.all()
        assert seen == ["Bearer hunter2"]
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("position", range(3))
def test_rays_own_line_is_no_part_of_a_commands_output(position, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "for-this-test")
    job = {"status": "SUCCEEDED"}

    def answer(request, respond):
        if request["REQUEST_METHOD"] == "POST":
            job.update(json.loads(request["wsgi.input"].read(int(request["CONTENT_LENGTH"]))))
            lines = subprocess.check_output(job["entrypoint"], shell=True, text=True).splitlines(True)
            lines.insert(position, "Running entrypoint for job {submission_id}: {entrypoint}\n".format(**job))
            job["logs"] = "".join(lines)
        respond("200 OK", [])
        return [json.dumps(job).encode()]

    with serving(answer) as endpoint, HeadNode(address=f"http://{endpoint}") as reached:
        assert reached.run("seq 40").split() == [b"%d" % number for number in range(1, 41)]


@pytest.mark.parametrize("address", ["auto", "head:6379", "ray://head:10001"])
def test_an_address_that_is_no_dashboards_is_refused(address):
    with pytest.raises(ClusterError, match="dashboard"):
        HeadNode(address=address)


def test_too_large_a_bundle_is_refused_before_it_is_sent(tmp_path, monkeypatch):
    monkeypatch.setattr(head, "LARGEST_UPLOAD", 1)
    (tmp_path / "bundle.zip").write_bytes(b"12")
    with serving(None) as endpoint, pytest.raises(ClusterError, match="the jobs API takes"):
        HeadNode(address=f"http://{endpoint}").send(tmp_path / "bundle.zip")
