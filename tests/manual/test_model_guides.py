"""The worked examples of the guides on data, running and clusters."""

import re
import shlex

import pytest
from typer.testing import CliRunner

import episweep
from search.cli import build
from tests import tiny
from tests.manual.pages import blocks


@pytest.fixture(scope="module")
def with_encoders(tmp_path_factory):
    """Folders of these names stand in for the hub's models."""
    folder = tmp_path_factory.mktemp("guides")
    tiny.build_encoder(folder / "distilbert" / "distilroberta-base")
    tiny.build_encoder(folder / "sentence-transformers" / "all-MiniLM-L6-v2", "sentence")
    return folder


@pytest.fixture
def here(with_encoders, tmp_path, monkeypatch):
    monkeypatch.setenv("EPISWEEP_CACHE", str(tmp_path))
    # It would change the allocator for all later tests.
    monkeypatch.setattr("search.cli.running.keep_freed_memory", lambda: None)
    monkeypatch.chdir(with_encoders)
    return with_encoders


def first(page, language):
    return blocks(f"docs/{page}.md", language)[0]


def printed_by(commands):
    """They run in this process, which imports torch once for them all."""
    printed = ""
    for line in commands.splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "episweep"
        done = CliRunner().invoke(build(), arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        printed += done.output
    return printed


def words(text):
    return " ".join(text.split())


def test_the_data_guide_shows_what_is_printed(here):
    (here / "reviews.csv").write_text(first("data", "csv"))
    (here / "reviews.yaml").write_text(first("data", "yaml"))
    assert words(printed_by(first("data", "sh"))) == words(first("data", "text"))
    assert words(printed_by("episweep data reviews.yaml")) == words(first("data", "text"))


def test_the_second_run_trains_only_the_new_seed(here):
    (here / "shots.yaml").write_text(first("study-file", "yaml"))
    example, cache = blocks("docs/running.md", "sh")
    printed = words(printed_by(example))
    assert "4 trials ran, 36 were done before" in printed
    assert "40 of 40 trials ended" in printed
    assert (here / "shots.db").exists()
    assert "all-MiniLM-L6-v2" in printed_by(cache)
    assert not episweep.cache_entries()


def test_writing_the_launch_file_prints_the_cost_shown(here):
    command = first("clusters", "sh")
    # No other command of this page may run here: they would contact a cloud.
    assert re.fullmatch(r"episweep cluster init .*\n", command)
    assert words(first("clusters", "text")) in words(printed_by(command))


def test_a_setting_that_is_not_read_adds_no_cell(here):
    start = "data: {preset: demo}\nfixed: {encoder: distilbert/distilroberta-base}\n"
    (here / "sizes.yaml").write_text(start + blocks("docs/study-file.md#Cells", "yaml")[0])
    assert "sizes: 4 cells" in printed_by("episweep plan sizes.yaml")
