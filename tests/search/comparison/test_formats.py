import csv
import io
import json
import re
import subprocess
from html.parser import HTMLParser

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from search.comparison import table
from tests.synthetic import build, classifier

NAMES = [
    "<script>alert(1)</script>",
    "a|b",
    "_x_ y_z",
    "50% & #1",
    "=1+1",
    "@SUM(A1)",
    "[bold]x[/bold]",
    "*a* `b` ~~c~~",
    r"\input{x} $y^2$",
    "--flag",
    'say "hi", &amp; žluť',
]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    score = classifier(lambda trial: trial.cell / 4, classes=NAMES, rows=100)
    axes = {"variant": NAMES, "shots": [5, "all"]}
    return build(tmp_path_factory.mktemp("out"), axes, score, seeds=2, classes=NAMES, rows=100, name=NAMES[3])


class Cells(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize("view", ["scores", "classes"])
def test_names_stay_text_in_markdown(hostile, view):
    found = Cells(
        MarkdownIt().enable(["table", "strikethrough"]).render(table(hostile, view=view).render("md"))
    )
    assert set(NAMES) <= set(found.texts)
    assert found.tags <= {"p", "strong", "table", "thead", "tbody", "tr", "th", "td", "ul", "li"}


def test_names_stay_text_in_a_spreadsheet_and_numbers_stay_numbers(hostile):
    rows = list(csv.DictReader(io.StringIO(table(hostile, baseline={"shots": "all"}).render("csv"))))
    assert [row["variant"] for row in rows[::2]] == [f"'{n}" if n[0] in "=@-" else n for n in NAMES]
    assert min(float(row["diff"]) for row in rows[::2]) < 0


def test_json_and_parquet_hold_names_and_numbers_unchanged(hostile):
    comparison = table(hostile)
    rows = json.loads(comparison.render("json"), parse_constant=pytest.fail)
    stored = pq.read_table(pa.BufferReader(comparison.to_bytes("parquet"))).to_pylist()
    assert [row["variant"] for row in rows[::2]] == NAMES
    assert [row["shots"] for row in rows[:2]] == [5, "all"]
    assert [row | {"shots": str(row["shots"])} for row in rows] == stored


def test_names_stay_text_on_a_terminal(hostile, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    table(hostile).print()
    coloured = capsys.readouterr().out
    plain = re.sub(r"\x1b\[[0-9;]*m", "", coloured)
    assert plain != coloured
    assert plain.split() == table(hostile).render().split()
    assert all(name in plain for name in NAMES)


def test_control_characters_never_reach_the_terminal_and_wide_letters_line_up(tmp_path):
    text = table(build(tmp_path, {"variant": ["\x1b[2J\nx", "分类器"]}, lambda trial: 0.5)).render()
    assert "\x1b" not in text
    assert len({cell_len(line[: line.index("0.500")]) for line in text.splitlines() if "0.500" in line}) == 1


@pytest.mark.parametrize("width", [60, 80, 100])
@pytest.mark.parametrize("columns", [None, "variant"])
def test_a_narrow_terminal_cuts_no_number(hostile, width, columns):
    comparison = table(hostile, metrics="accuracy,nll", columns=columns)
    text = comparison.render(width=width)
    assert max(map(cell_len, text.splitlines())) <= width
    assert all(f"{mean:.3f}" in text for mean in comparison.to_arrow()["mean"].to_pylist())


@pytest.mark.parametrize(("width", "blocks"), [(80, 2), (110, 1)])
def test_a_study_over_many_axes_stays_compact_on_a_terminal(tmp_path, width, blocks):
    axes = {"method": ["prompt", "tara_tml", "epinet"], "shots": [5, 20], "init": ["gaussian", "orthogonal"]}
    axes |= {"without": [[], ["orth", "ratio"]], "index_size": [1, 30]}
    unread = {
        "prompt": ["init", "without", "index_size"],
        "tara_tml": ["index_size"],
        "epinet": ["init", "without"],
    }
    score = classifier(lambda trial: trial.cell / 9, rows=100)
    folder = build(
        tmp_path, axes, score, unread=unread, seeds=3, metrics=["weighted_f1"], report=["joint_nll"]
    )
    text = table(folder).render(width=width)
    assert max(map(cell_len, text.splitlines())) <= width
    for once_a_block in ("\n20 shots\n", "higher is better"):
        assert text.count(once_a_block) == blocks
    assert text.count("tara_tml orthogonal −orth −ratio") == text.count("epinet index_size=30") == 2 * blocks
    assert re.search("Joint NLL +NLL +Accuracy", text)
    assert re.search("Weighted F1 +vs baseline", text)


@pytest.mark.parametrize(("value", "shown"), [(3000.0, "3000"), (0.00123456, "0.00123"), (2e-5, "2e-05")])
def test_a_tuned_number_is_spelt_as_a_person_would(tmp_path, value, shown):
    folder = build(
        tmp_path, {}, lambda trial: 0.5, space={"penalty": {"choices": [value]}}, trials=1, seeds=1
    )
    assert table(folder, view="settings").render().split()[-1] == shown


@pytest.mark.needs("pdflatex", "pdftotext")
@pytest.mark.usefixtures("booktabs")
def test_latex_compiles_with_booktabs_alone_and_prints_the_names(hostile, tmp_path):
    options = [{}, {"columns": "shots", "metrics": "accuracy,nll", "percent": True}, {"rows": "variant"}]
    tables = [table(hostile, **each) for each in [*options, {"view": "classes", "where": {"variant": "a|b"}}]]
    body = "".join(each.render("latex") for each in tables)
    preamble = (
        r"\documentclass{article}\usepackage[margin=2cm]{geometry}\usepackage{booktabs}\begin{document}"
    )
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Overfull" not in done.stdout
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "paper.pdf", "-"], text=True)
    for name in [
        "<script>alert(1)</script>",
        "a|b",
        "50% & #1",
        "=1+1",
        "[bold]x[/bold]",
        r"\input{x}",
        "--flag",
    ]:
        assert name in text
