"""What `submit` refuses, and what it sends, with a head that only takes notes."""

import shlex
import shutil
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from huggingface_hub.errors import GatedRepoError
from typer.testing import CliRunner

import search
from cluster.errors import ClusterError
from cluster.jobs import Job
from cluster.limits import JobLimits, Scaling
from search.cli import build
from search.errors import StudyError
from search.remote import preflight, submitting
from search.remote.request import seconds_until
from search.remote.submitting import resume
from tests.cluster.examples import example
from tests.cluster.test_survey import node, survey
from tests.tiny import in_hub_cache


class NotingHead:
    option = "--cluster cluster.yaml"

    def __init__(self):
        self.facts, self.sent, self.state = {}, [], "succeeded"
        self.jobs = SimpleNamespace(submit=lambda *job: self.sent.append(job), all=self._all)

    def _all(self):
        return [Job(job_id, self.state, 0, None, None, "", metadata) for job_id, _, _, metadata in self.sent]

    def send(self, archive):
        return {"working_dir": archive.name}, ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


@pytest.fixture
def head(monkeypatch):
    head = NotingHead()
    monkeypatch.setattr(submitting, "HeadNode", lambda *_: head)
    monkeypatch.setattr(preflight, "take_survey", lambda _, out, **__: survey(out=out, **head.facts))
    return head


def test_the_command_line_reaches_the_job_and_users_text_stays_text(head, study):
    out = "/my out; $(touch x) 'y'"
    options = (
        "--deadline 90m --max-cost 20 --worker-price 1.5 --gpus-per-trial 0.5 --fuse 8 --retry-failed "
        "--set seeds=3"
    )
    result = CliRunner().invoke(build(), ["cluster", "submit", str(study), "--out", out, *options.split()])
    ((job_id, command, _, _),) = head.sent
    assert (result.exit_code, result.stdout) == (0, f"{job_id}\n")
    limits, _, sent_out, *run_options = shlex.split(command)[6:]
    assert JobLimits.model_validate_json(limits) == JobLimits(seconds=5400, max_cost=20, worker_price=1.5)
    assert sent_out == out
    assert run_options == ["--gpus-per-trial=0.5", "--fuse=8", "--wait=1200.0", "--retry-failed"]


def test_what_a_cluster_made_of_the_users_code_is_exported_without_asking(head, study, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "laptop"))

    def unpack(archive):
        shutil.unpack_archive(archive, tmp_path / "head")
        return {}, ""

    monkeypatch.setattr(head, "send", unpack)
    search.submit(study, "/out", overrides=["seeds=1", "tune=null", "compare.method=[../heads/mine.py:Mine]"])
    with monkeypatch.context() as there:
        there.setenv("XDG_STATE_HOME", str(tmp_path / "head's"))
        sent = tmp_path / "head" / shlex.split(head.sent[0][1])[7]
        search.run(sent, tmp_path / "out", workers=0, progress=False)
    search.pull(tmp_path / "out", tmp_path / "home", weights=False)
    shutil.rmtree(tmp_path / "head")
    assert search.export(tmp_path / "home", tmp_path / "model").test


def test_a_passed_variable_is_in_the_jobs_environment_and_nowhere_else(head, study, monkeypatch, capsys):
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    submission = search.submit(study, "/out", env=["HF_TOKEN"])
    ((_, command, runtime_env, metadata),) = head.sent
    assert runtime_env["env_vars"]["HF_TOKEN"] == "hunter2"
    assert "hunter2" not in f"{command}{metadata}{submission}{capsys.readouterr()}"


def test_a_login_that_the_study_needs_is_found_before_it_is_sent(
    head, study, small_encoder, tmp_path, monkeypatch
):
    def refuse(name, **_):
        raise GatedRepoError("gated", response=SimpleNamespace(headers={}, request=None))

    in_hub_cache(tmp_path / "hub", "lab/gated", small_encoder)
    (tmp_path / "token").write_text("hunter2")
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setattr("huggingface_hub.auth_check", refuse)
    constants = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_TOKEN_PATH": str(tmp_path / "token")}
    for name, value in (constants | {"HF_HUB_OFFLINE": True}).items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    gated = {"overrides": ["fixed.encoder=lab/gated"]}
    with pytest.raises(StudyError, match=r"gives lab/gated only with your token.*--env HF_TOKEN"):
        search.submit(study, "/out", **gated)
    search.submit(study, "/out", env=["HF_TOKEN"], **gated)
    assert [job[2]["env_vars"]["HF_TOKEN"] for job in head.sent] == ["hunter2"]
    head.facts = {"has_hub_token": True}
    search.submit(study, "/out", **gated)
    assert "HF_TOKEN" not in head.sent[1][2].get("env_vars", {})


def test_a_cap_counts_with_the_launch_files_prices_unless_others_are_given(head, study, tmp_path):
    (tmp_path / "aws.yaml").write_text(example("aws"))
    for given, prices in [({}, (1.006, 0.192)), ({"worker_price": 3}, (3, 0.192))]:
        search.submit(study, "/out", cluster=tmp_path / "aws.yaml", max_cost=9, **given)
        limits = JobLimits.model_validate_json(shlex.split(head.sent[-1][1])[6])
        assert (limits.worker_price, limits.head_price) == prices


def test_resuming_sends_the_same_study_from_any_folder(head, study, monkeypatch):
    monkeypatch.chdir(study.parent)
    first = search.submit(study.name, "/out", overrides=["seeds=3"], threads=2)
    monkeypatch.chdir("/")
    second = resume("moods")
    assert (second.out, second.request) == (first.out, first.request)
    assert head.sent[0][2] == head.sent[1][2]
    with pytest.raises(StudyError, match=f"no job other; its latest are {first.id}"):
        resume("other")


@pytest.mark.parametrize(
    ("facts", "options", "message"),
    [
        ({}, {"down": True}, "would delete /out with the cluster"),
        ({"launched": False}, {"down": True}, "`ray up` started"),
        ({}, {"max_cost": 5}, "--worker-price"),
        ({}, {"max_cost": -1, "worker_price": 1}, "--max-cost"),
        ({"scaling": Scaling(most_workers=9)}, {"max_cost": 1, "worker_price": 1}, "nothing for trials"),
        ({}, {"deadline": "soon"}, "expected a duration"),
        ({}, {"deadline": "2001-01-01T00:00"}, "has passed"),
        ({}, {"env": ["TOKEN=hunter2"]}, "^--env TOKEN takes only a variable's name$"),
        ({}, {"workers": 0}, "--workers"),
        ({}, {"gpus_per_trial": 2}, "--gpus-per-trial"),
        ({"nodes": [node("head", problems=["cannot write"])]}, {}, "head: cannot write"),
        ({"nodes": [node("head", source="older")]}, {}, "--allow-other-version"),
        ({}, {"overrides": ["data.label=absent"]}, "absent"),
    ],
)
def test_nothing_is_sent_when_it_would_fail_or_lose_results(head, study, facts, options, message):
    head.facts = facts
    with pytest.raises(ValueError, match=message):
        search.submit(study, "/out", **options)
    assert head.sent == []


def test_a_takedown_spares_earlier_results_on_the_head(head, study):
    search.submit(study, "/earlier")
    with pytest.raises(ClusterError, match="earlier results with the head: /earlier"):
        search.submit(study, "s3://bucket/out", down=True)
    assert search.submit(study, "s3://bucket/out", down=True, discard_head_results=True).outlives_cluster


def test_an_output_takes_one_job_at_a_time(head, study):
    head.state = "running"
    first = search.submit(study, "/out")
    with pytest.raises(StudyError, match=f"{first.id} is still writing"):
        search.submit(study, "/out")


def test_a_deadline_is_a_duration_or_a_time():
    assert (seconds_until("2h"), seconds_until("45"), seconds_until(None)) == (7200, 45, None)
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    assert seconds_until(tomorrow.isoformat()) == pytest.approx(86400, abs=600)
