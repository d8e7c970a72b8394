import pytest

from cluster import install
from cluster.onhead.probe import describe
from cluster.survey import Survey, SurveyedNode


def node(host, ray="2.61.0", problems=(), source=None):
    versions = {"ray": ray, "episweep": source or install.fingerprint()}
    return SurveyedNode(
        host=host,
        address="10.0.0.9",
        is_head=host == "head",
        cpus=1,
        gpus=0,
        versions=versions,
        problems=problems,
    )


def survey(*workers, **fields):
    defaults = {
        "expected_workers": 0,
        "launched": True,
        "rented": True,
        "out": None,
        "out_on_network_disk": False,
    }
    return Survey(**defaults | {"nodes": [node("head"), *workers]} | fields)


def test_a_worker_with_another_version_or_no_access_is_named():
    found = survey(node("a"), node("b", ray="2.9"), node("c", problems=["cannot write"])).findings()
    assert found.problems == ["c: cannot write", "b has ray 2.9, and the head has 2.61.0"]


def test_workers_that_have_not_joined_are_counted():
    (warning,) = survey(node("a"), expected_workers=3).findings().warnings
    assert warning.startswith("1 of 3 workers")


def test_another_episweep_on_the_head_is_noticed():
    assert survey().other_version is None
    assert "episweep cluster pack" in survey(nodes=[node("head", source="older")]).other_version


@pytest.mark.parametrize(
    ("fields", "outlives"),
    [
        ({"out": "s3://bucket/out"}, True),
        ({"out": "s3://bucket/out?endpoint_override=store.example.org:9000"}, True),
        ({"out": "s3://bucket/out?endpoint_override=10.0.0.9:9000"}, False),
        ({"out": "/home/ubuntu/out"}, False),
        ({"out": "/mnt/efs/out", "out_on_network_disk": True}, True),
        ({"out": "/home/me/out", "rented": False}, True),
    ],
)
def test_results_outlive_a_cluster_only_off_its_rented_disks(fields, outlives):
    assert survey(**fields).out_outlives_cluster is outlives


def test_gpus_that_start_cuda_and_cannot_run_a_kernel_are_named(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text(
        "class cuda:\n    device_count = lambda: 2\n"
        "def ones(*_, device):\n"
        "    raise RuntimeError(f'no kernel image for {device}\\nFor debugging consider this')\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    [problem] = describe(None, has_gpus=True)["problems"]
    assert "RuntimeError: no kernel image for cuda:0; `episweep cluster init --torch-build`" in problem
    assert describe(None, has_gpus=False)["problems"] == []
