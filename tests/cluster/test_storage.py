import json
import pickle
import subprocess
import sys

import pytest

from cluster import storage
from cluster.errors import ClusterError, StorageError
from cluster.storage import Folder
from tests.cluster.mock_aws import SECRET, serving


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(storage, "RETRY_PAUSES", (0, 0, 0))


@pytest.fixture
def bucket(aws):
    return Folder(aws.uri(f"{aws.new_bucket()}/my study"))


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    return Folder(tmp_path / "my study") if request.param == "local" else request.getfixturevalue("bucket")


def test_what_is_written_is_read_listed_and_deleted(folder):
    assert (folder.read("a.json"), folder.list(), folder.exists("a.json")) == (None, {}, False)
    files = {"a.json": b"{}", "t/žluť 1.gz": b"not gzip", "t/deep/empty": b"", "tt/other": b"x"}
    for name, content in files.items():
        folder.write(name, content)
    assert {name: folder.read(name) for name in files} == files
    assert folder.list("t") == {"t/žluť 1.gz": 8, "t/deep/empty": 0}
    folder.delete("a.json")
    folder.delete("a.json")
    assert folder.list().keys() == files.keys() - {"a.json"}


def test_the_check_leaves_nothing_behind(folder):
    folder.check_writable()
    assert folder.list() == {}


def test_a_pickled_folder_works_and_holds_no_secret(folder):
    pickled = pickle.dumps(folder)
    pickle.loads(pickled).write("from-worker", b"1")
    assert folder.read("from-worker") == b"1"
    assert SECRET.encode() not in pickled


def test_a_killed_writers_file_is_not_listed_and_is_cleared(tmp_path):
    (tmp_path / f".{'a' * 32}.partial").write_bytes(b"half")
    (users := tmp_path / ".download.partial").touch()
    folder = Folder(tmp_path)
    assert folder.list() == {}
    folder.clear_partial_files()
    assert list(tmp_path.iterdir()) == [users]


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=r"cannot write to .*file/out"):
        Folder(tmp_path / "file" / "out").check_writable()


def test_a_listing_goes_past_a_thousand_files(aws):
    from moto.s3.models import s3_backends

    name = aws.new_bucket()
    for number in range(2100):
        s3_backends["123456789012"]["aws"].put_object(name, f"out/trials/{number}", b"x")
    assert Folder(aws.uri(f"{name}/out")).list("trials") == {f"trials/{n}": 1 for n in range(2100)}


@pytest.mark.parametrize("fault", [("503 Slow Down", "SlowDown"), ("400 Bad Request", "IncompleteBody")])
def test_passing_errors_are_retried(aws, bucket, fault):
    for call, expected in [
        (lambda: bucket.write("a", b"1"), None),
        (lambda: bucket.read("a"), b"1"),
        (bucket.list, {"a": 1}),
    ]:
        aws.faults = [fault] * 3
        assert call() == expected
        assert not aws.faults


def test_an_error_that_stays_is_reported_and_never_read_as_a_missing_file(aws, bucket):
    bucket.write("a", b"1")
    aws.faults = [("400 Bad Request", "IncompleteBody")] * 50
    with pytest.raises(StorageError, match="cannot read s3://"):
        bucket.read("a")


@pytest.mark.parametrize("call", [Folder.check_writable, Folder.list, lambda folder: folder.read("a")])
def test_a_missing_bucket_is_named(aws, call):
    with pytest.raises(StorageError, match="the bucket does not exist"):
        call(Folder(aws.uri("absent/out")))


def test_wrong_credentials_are_named_without_being_shown(aws, monkeypatch):
    uri = aws.uri(f"{aws.new_bucket()}/out")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "mistyped")
    with pytest.raises(StorageError, match="credentials") as caught:
        Folder(uri).check_writable()
    assert SECRET not in str(caught.value)


def test_a_read_only_bucket_is_refused_at_the_first_try(aws, bucket):
    aws.read_only = True
    aws.requests.clear()
    with pytest.raises(StorageError, match=r"cannot write to .* access is denied"):
        bucket.check_writable()
    assert [method for method, _ in aws.requests if method != "HEAD"] == ["PUT"]


@pytest.mark.parametrize("form", ["s3://key:hunter2@b/x", "s3://key:hun/ter2@b/x", "s3://b/x"])
def test_a_uri_with_keys_is_refused_without_being_shown(aws, form):
    uri = aws.uri(form.removeprefix("s3://")) + ("" if "@" in form else "&secret_key=hunter2")
    with pytest.raises(ClusterError, match="holds credentials") as caught:
        Folder(uri)
    assert "ter2" not in str(caught.value)


@pytest.mark.parametrize(("uri", "message"), [("ftp://x/y", "s3:// or gs://"), ("s3://", "names no bucket")])
def test_a_uri_of_no_bucket_is_refused(uri, message):
    with pytest.raises(ClusterError, match=message):
        Folder(uri)


@pytest.mark.parametrize(
    ("code", "said", "message"),
    [
        (401, "Invalid Credentials", "credentials are missing, wrong or expired"),
        (403, "no storage.objects.create access", "access is denied"),
        (404, "The specified bucket does not exist.", "the bucket does not exist"),
    ],
)
def test_google_storages_refusals_are_explained(code, said, message):
    def refuse(request, respond):
        respond(f"{code} Refused", [("Content-Type", "application/json")])
        return [json.dumps({"error": {"code": code, "message": said}}).encode()]

    with serving(refuse) as endpoint, pytest.raises(StorageError, match=message):
        Folder(f"gs://anonymous@b/out?endpoint_override={endpoint}&scheme=http").check_writable()


def test_storage_imports_neither_ray_nor_pydantic():
    code = "import sys, cluster.storage; print(*{'ray', 'pydantic', 'boto3', 'requests'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
