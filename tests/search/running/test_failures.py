import pytest

import search
from search.errors import StudyError


def test_a_crash_a_nan_or_a_time_out_fails_that_trial_alone(toy):
    study = toy.odd_study(compare={"act": ["crash", "well", "nan", "sleep"]}, seeds=1, search={"timeout": 3})
    result = toy.run(study)
    assert (result.trained, result.failed, result.stopped, result.exit_code) == (4, 3, None, 1)
    causes = {failure.cells[0]: failure for failure in search.status(toy.out).failures}
    assert causes["act=crash"].error.startswith("RuntimeError: broken")
    assert "raise RuntimeError" in causes["act=crash"].traceback
    assert "diverged" in causes["act=nan"].error
    assert "timed out" in causes["act=sleep"].error
    assert [row["n"] for row in search.table(toy.out).to_arrow().to_pylist()] == [0, 1, 0, 0]
    assert "RuntimeError: broken" in toy.command("status", toy.out).stdout


def test_failures_are_rerun_only_when_asked(toy, monkeypatch):
    study = toy.study()
    with monkeypatch.context() as patch:
        patch.setattr("models.run_trials", lambda *_, **__: 1 / 0)
        assert toy.run(study).failed == 2
    again = toy.run(study)
    assert (again.trained, again.failed, again.exit_code) == (0, 2, 1)
    retried = toy.run(study, retry_failed=True)
    assert (retried.trained, retried.failed) == (2, 0)


def test_the_run_stops_when_its_first_trials_all_fail_alike(toy):
    result = toy.run(toy.odd_study({"act": "crash"}, seeds=200))
    assert "first 5 trials all failed alike: RuntimeError: broken" in result.stopped
    assert result.trained < 20


def test_a_diverging_candidate_does_not_win(toy):
    result = toy.run(toy.odd_study(tune={"act": ["nan", "well"]}))
    assert result.failed == 1 and {row["act"] for row in toy.trials(stage="final")} == {"well"}


def test_debug_lets_the_error_through_and_stores_nothing(toy):
    with pytest.raises(RuntimeError, match="broken"):
        search.debug(toy.odd_study({"act": "crash"}))
    assert not toy.out.exists()


def test_an_output_that_cannot_be_written_is_refused_before_training(toy):
    toy.out.write_text("a file")
    with pytest.raises(ValueError, match="out"):
        toy.run(toy.odd_study())
    assert not toy.noted("start")


def test_a_gpu_where_there_is_none_is_refused_at_once(toy, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(StudyError, match="no GPU is visible"):
        toy.run(toy.study(), workers=None, gpus_per_trial=0.5)


def test_a_retry_reaches_every_failure_even_if_the_first_five_fail_again(toy):
    study = toy.odd_study(compare={"act": ["well", "crash"]}, seeds=7)
    assert toy.run(study).failed == 7
    retried = toy.run(study, retry_failed=True)
    assert (retried.trained, retried.stopped) == (7, None)
