"""Tables that go into a paper unedited."""

import re
import subprocess

import numpy as np
import pytest

from search.comparison import table
from search.errors import StudyError
from tests.synthetic import build, classifier, decided

METHODS = ["prompt", "context_calibration", "./heads/head.py:SupCon", "tara_tml"]
AXES = {"method": METHODS, "shots": [5, 10, 50, 100], "without": [[], ["orth", "ratio"]]}
UNREAD = {name: ["without"] for name in METHODS[:3]}
STYLES = {
    "article": r"\documentclass{article}",
    "two columns": r"\documentclass[twocolumn]{article}",
    "as narrow as ACL": r"\documentclass[11pt,a4paper,twocolumn]{article}\textwidth=16cm\columnsep=0.6cm",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    score = classifier(lambda trial: trial.cell / 12, rows=100)
    return build(tmp_path_factory.mktemp("paper"), AXES, score, unread=UNREAD, seeds=3, report=["nll", "ece"])


@pytest.mark.needs("pdflatex")
@pytest.mark.usefixtures("booktabs")
@pytest.mark.parametrize("style", STYLES)
def test_every_view_fits_its_page_and_every_label_is_its_own(folder, nine_by_four, tmp_path, style):
    options = [{}, {"metrics": "accuracy"}, {"columns": "shots"}, {"columns": "shots", "metrics": "accuracy"}]
    options += [{"columns": "method", "percent": True}, {"where": {"shots": 5}, "metrics": "accuracy"}]
    options += [{"view": "effects"}, {"view": "winners"}, {"view": "classes", "where": {"shots": 5}}]
    scores = np.random.default_rng(0).normal(0.5, 0.01, (20, 40))
    deciding = decided(tmp_path / "out", AXES, scores, 0.03, 12, unread=UNREAD, name="deciding")
    tables = [*(table(folder, **each) for each in options), table(deciding)]
    tables.append(table(nine_by_four, columns="dataset,shots"))
    body = "\\clearpage\n".join(each.render("latex") for each in tables)
    (tmp_path / "paper.tex").write_text(
        f"{STYLES[style]}\\usepackage{{booktabs}}\\begin{{document}}\n{body}\\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Float too large" not in done.stdout
    assert all(float(points) < 1 for points in re.findall(r"Overfull \\hbox \(([\d.]+)pt", done.stdout))
    labels = re.findall(r"\\label\{(.*)\}", body)
    assert len(set(labels)) == len(labels) == body.count(r"\caption{")
    assert r"\begin{table}" in body and r"\begin{table*}" in body


def test_a_paper_gets_hundredths_plain_names_and_no_star(folder):
    comparison = table(folder, metrics="accuracy,nll", where={"shots": 100})
    text, means = comparison.render("latex"), comparison.to_arrow()["mean"].to_pylist()
    accuracy, nll = max(means[::2]), means[-1]
    printed = "\n".join(line for line in text.splitlines() if not line.startswith("%"))
    assert rf"\textbf{{{100 * accuracy:.1f}}}" in printed and f"{nll:.3f}" in printed
    assert (
        r"{Accuracy $\times$100, higher is better (100 shots)." in printed
        and "The baseline is prompt." in printed
    )
    assert re.findall(r"^(\S[^&\n]*) & [\d\\]", printed, re.MULTILINE)[:5] == [
        *("prompt", r"context\_calibration", "SupCon", r"tara\_tml", r"tara\_tml $-$orth $-$ratio")
    ]
    assert "*" not in printed.replace("table*", "") and "Winner" not in printed and "% Winner" in text


@pytest.fixture(scope="module")
def nine_by_four(tmp_path_factory):
    methods = ["context_calibration", *"bcdefghi"]
    axes = {"dataset": ["emotion", "banking77"], "method": methods, "shots": [5, 100]}
    return build(
        tmp_path_factory.mktemp("nine"), axes, lambda t: (t.cell % 18 + t.seed % 3 * t.cell % 2) / 20
    )


def test_nine_rows_by_four_are_one_table_and_their_differences_another(nine_by_four):
    scores, differences = table(nine_by_four, columns="dataset,shots").render("latex").split(r"\caption")[1:]
    for text in (scores, differences):
        assert r"\multicolumn{2}{c}{emotion} & \multicolumn{2}{c}{banking77}" in text
        assert "method & 5 shots & 100 shots & 5 shots & 100 shots" in text
    assert differences.count(r"\scriptsize{[}") == 32
    alone = table(nine_by_four, columns="dataset,shots", differences=False).render("latex")
    assert (
        alone.count(r"\caption") == 1 and alone.count(r"{\uparrow}") == differences.count(r"{\uparrow}") > 0
    )


@pytest.mark.parametrize("columns", [None, "shots"])
def test_two_metrics_have_their_scale_and_their_verdicts_alike(tmp_path, columns):
    axes, metrics = {"method": ["a", "b"], "shots": [5]}, ["weighted_f1", "accuracy", "nll"]
    folder = build(tmp_path, axes, lambda t: 0.9 - t.cell * (0.5 + t.seed / 100), metrics=metrics)
    text = table(folder, columns=columns).render("latex")
    assert "For NLL, lower is better." in text
    names, scales = (line.split(" & ") for line in text.partition(r"\midrule")[0].splitlines()[-2:])
    assert [name for name, scale in zip(names, scales, strict=True) if "100" in scale] == [
        "Weighted F1",
        "Accuracy",
    ]
    first, second = (
        entry for entry in re.search("\nb & .*", text)[0].split(" & ") if entry.startswith("37.5")
    )
    assert first == second and r"\downarrow" in first
    assert r"$\times$100" in table(folder, view="pareto").render("latex")


def test_the_whole_loss_has_no_name_of_its_own_beside_a_variant(tmp_path):
    axes = {"variant": ["Ours", "Theirs"], "without": [[], ["orth"]]}
    text = table(build(tmp_path, axes, lambda trial: trial.cell / 9)).render("latex")
    assert "\nOurs & " in text and "\nOurs $-$orth & " in text and "& none" not in text


def test_two_methods_of_one_name_keep_their_files(tmp_path):
    text = table(build(tmp_path, {"method": ["./a.py:Head", "./b.py:Head"]}, lambda trial: 0.5)).render(
        "latex"
    )
    assert "\n./a.py:Head & " in text and "\n./b.py:Head & " in text


def test_the_caption_the_label_and_the_scale_can_be_chosen(folder):
    comparison = table(folder, caption="50% & more", label="tab:main", scale=1)
    text, mean = comparison.render("latex"), comparison.to_arrow()["mean"][0].as_py()
    assert r"\caption{50\% \& more. " in text and r"\label{tab:main}" in text and f"{mean:.3f}" in text
    assert f"{100 * mean:.1f} ±" in table(folder, scale=100).render()
    for options in ({"label": r"a}\input{b"}, {"scale": 10}):
        with pytest.raises(StudyError, match=next(iter(options))):
            table(folder, **options)
