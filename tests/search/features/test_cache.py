import os
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pytest

import search
from search.caching import cache_root
from search.errors import StudyError
from search.features import cache
from search.features.requests import FeatureRequests
from search.planning.design import Design
from search.study import load_study


@pytest.fixture
def trial(toy):
    design = Design.of(load_study(toy.study()))
    return design.trial(design.cells[0], design.cells[0].probes[0], "final", 0, 0)


def fake(texts):
    return np.array([[len(text), sum(text.encode())] for text in texts], np.float32)


def test_four_runs_that_meet_a_cold_entry_compute_each_text_once(trial):
    requestss, computed = [FeatureRequests() for _ in range(4)], []
    while sum(requests.request(trial) for requests in requestss) < len(requestss):
        for requests, taken in [(requests, requests.take(7)) for requests in requestss]:
            if taken:
                computed += taken[1]
                requests.deliver(*taken, fake(taken[1]))
    texts = [text for row_set in trial.row_sets.values() for text in row_set.texts()]
    assert sorted(computed) == sorted(set(texts))
    for requests in requestss:
        (gathered,) = requests.gather(trial.setup.config.recipes, texts).values()
        np.testing.assert_array_equal(gathered, fake(texts))


def test_a_writer_that_dies_leaves_nothing_to_read_and_no_claim(toy):
    dying = (
        "import os, numpy; from search.features.cache import *\n"
        "entry = Entry('k', ''); entry.claim(); ones = numpy.ones((1, 2), 'f')\n"
        "entry.add(text_keys(['a']), ones)\n"
        "os.fsync = lambda file: os._exit(9); entry.add(text_keys(['b']), ones)"
    )
    assert subprocess.run([sys.executable, "-c", dying]).returncode == 9
    entry = cache.Entry("k", "")
    assert [key in entry for key in cache.text_keys(["a", "b"])] == [True, False]
    [partial] = cache_root().rglob("*.partial")
    os.utime(partial, (0, 0))
    assert entry.claim() and not list(cache_root().rglob("*.partial"))


def test_a_damaged_shard_is_computed_again(toy):
    study = toy.study()
    toy.run(study)
    for shard in cache_root().rglob("*.arrow"):
        damaged = shard.read_bytes()[:100]
        shard.unlink()
        shard.write_bytes(damaged)
    toy.run(study, toy.folder / "again")
    assert toy.scores(toy.folder / "again") == toy.scores()


def filled(rows=40):
    keys = cache.text_keys(list(map(str, range(rows))))
    features = np.random.default_rng(0).normal(size=(rows, 96)).astype(np.float32)
    cache.Entry("k", "").add(keys, features)
    return keys, features, next(cache_root().rglob("*.arrow"))


@pytest.mark.parametrize("length", [64, 4096])
def test_no_row_is_served_wrong_wherever_a_shard_is_zeroed(toy, capsys, length):
    keys, features, shard = filled()
    sound, lost = shard.read_bytes(), 0
    for start in range(0, len(sound), length):
        shard.unlink()
        shard.write_bytes((sound[:start] + bytes(length) + sound[start + length :])[: len(sound)])
        entry = cache.Entry("k", "")
        for key, row in zip(keys, features, strict=True):
            lost += key not in entry
            assert key not in entry or (entry.gather([key], 96) == row).all()
    assert lost >= len(keys)
    assert f"{shard} in the feature cache is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["zeroed", "no checksums"])
def test_a_shard_that_cannot_be_trusted_is_replaced(toy, fault):
    keys, features, shard = filled()
    sound = shard.read_bytes()
    shard.write_bytes(sound[:5000] + bytes(4096) + sound[9096:])
    if fault == "no checksums":
        batch = pa.ipc.open_file(shard.read_bytes()).get_batch(0).drop_columns("checksum")
        with pa.ipc.new_file(shard, batch.schema) as writer:
            writer.write_batch(batch)
    entry = cache.Entry("k", "")
    missing = [row for row, key in enumerate(keys) if key not in entry]
    assert entry.claim()
    entry.add([keys[row] for row in missing], features[missing])
    np.testing.assert_array_equal(entry.gather(keys, 96), features)
    assert not shard.exists()


def test_a_run_waits_for_a_live_writer_but_not_for_a_suspended_one(toy, monkeypatch):
    holding = (
        "from search.features import cache; cache.BEAT_SECONDS = 0.01\n"
        "entry = cache.Entry('k', ''); entry.claim(); print(flush=True); input()"
    )
    now = [0.0]
    monkeypatch.setattr(cache, "monotonic", lambda: now[0])

    def claims_later():
        now[0] += cache.PATIENCE_SECONDS + 1
        return entry.claim()

    with subprocess.Popen([sys.executable, "-c", holding], stdin=-1, stdout=-1) as writer:
        try:
            writer.stdout.readline()
            entry, [sign] = cache.Entry("k", ""), cache_root().rglob("alive")
            for _ in range(3):
                assert not claims_later()
                seen = sign.stat().st_mtime_ns
                while sign.stat().st_mtime_ns == seen:
                    time.sleep(0.01)
            writer.send_signal(signal.SIGSTOP)
            os.waitpid(writer.pid, os.WUNTRACED)
            assert [claims_later(), claims_later()] == [False, True]
            entry.release()
            assert entry.claim()
        finally:
            writer.kill()
    entry.release()


def test_a_later_study_encodes_nothing_that_an_earlier_one_did(toy, monkeypatch):
    toy.run(toy.study({"shots": 10}))
    monkeypatch.setattr("models.encode", lambda *_: pytest.fail("encoded again"))
    assert toy.run(toy.study({"method": "epinet", "shots": 5}), toy.folder / "later").exit_code == 0


def test_the_least_recently_used_entries_go_when_the_cache_is_too_large(toy, monkeypatch):
    for age, key in enumerate(["new", "old", "busy"]):
        entry = cache.Entry(key, f"recipe {key}")
        entry.add(cache.text_keys(["a"]), np.ones((1, 25_000), np.float32))
        os.utime(next(cache_root().glob(f"*/{key}")), (1000 - age, 1000 - age))
    entry.claim()
    monkeypatch.setenv("EPISWEEP_CACHE_LIMIT", "250 kB")
    cache.trim_cache()
    assert {each.key for each in search.cache_entries()} == {"new", "busy"}
    assert "recipe new" in toy.command("cache").stdout
    assert toy.command("cache", "clear", "ne").returncode == 0
    assert [each.key for each in search.cache_entries()] == ["busy"]


def test_a_limit_that_is_no_size_is_refused(monkeypatch):
    monkeypatch.setenv("EPISWEEP_CACHE_LIMIT", "lots")
    with pytest.raises(StudyError, match="EPISWEEP_CACHE_LIMIT"):
        cache.cache_limit()
