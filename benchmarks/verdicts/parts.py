"""The measurements behind two constants of the interval: the training rows' luck, and the hidden skew.

python -m benchmarks.verdicts.parts --data FOLDER
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from search.deciding.difference import Difference
from search.deciding.evidence import Pair, weigh
from search.deciding.rule import Rule
from search.store.manifest import Decide
from tests.synthetic import steady_finals

FOLDS, SETS, TRAINED = 5, 300, 0.68


def naive_bayes(train: Any, labels: np.ndarray, test: Any) -> np.ndarray:
    counts = train.T @ np.eye(6)[labels] + 0.3
    return (test @ np.log(counts / counts.sum(0)) + np.log(np.bincount(labels, minlength=6) + 1)).argmax(1)


def nearest_neighbour(train: Any, labels: np.ndarray, test: Any) -> np.ndarray:
    return labels[(test @ train.T).toarray().argmax(1)]


def variance_ratio(
    learn: Callable[..., np.ndarray], texts: Any, labels: np.ndarray, rows: int, shots: int
) -> float:
    """Of the true variance over data sets, to what the test rows and the repeats account for.

    A row is two texts of one class. The two methods read one each, and so are equal.
    """
    repeats, means, estimates = 6 if shots else 1, [], []
    for seed in range(SETS):
        rng, fold = np.random.default_rng(seed), np.arange(rows) % FOLDS
        first = rng.choice(len(labels), rows, replace=False)
        own, second = labels[first], np.empty(rows, int)
        for label in range(6):
            second[own == label] = rng.choice(np.flatnonzero(labels == label), (own == label).sum(), False)
        differences = np.zeros((repeats, rows))
        for repeat, number in np.ndindex(repeats, FOLDS):
            train = rng.permutation(np.flatnonzero(fold != number))[: shots or int(TRAINED * rows)]
            test = fold == number
            for side, sign in ((first, 1), (second, -1)):
                predicted = learn(texts[side[train]], own[train], texts[side[test]])
                differences[repeat, test] += sign * (predicted == own[test])
        estimate = differences.mean(0).var() / rows
        if repeats > 1:
            by_fold = np.array([differences[:, fold == number].mean(1) for number in range(FOLDS)])
            estimate += (
                by_fold.var(1, ddof=1).mean() / FOLDS - differences.var(0, ddof=1).mean() / rows
            ) / repeats
        means.append(differences.mean())
        estimates.append(estimate)
    return float(np.mean(np.square(means)) / np.mean(estimates))


def false_share(skewness: float, family: int, comparisons: int = 16_000) -> float:
    """Of studies whose repeats have a gamma law, with no test rows' luck and no collapses to allow for."""
    rng, shape, wrong = np.random.default_rng(0), 4 / skewness**2, 0
    rule, level = Rule(Decide(margin=1e-9, most=40), family), steady_finals(np.zeros((40, 1)))
    for draws in shape - rng.gamma(shape, size=(comparisons, 40, 1)):
        own = steady_finals(draws)
        found = weigh([Pair(own.first(rule.latest_look(own, level, 40).repeats), level)])
        wrong += Difference(found, family, is_sequential=True).verdict != "unclear"
    return 1 - (1 - wrong / comparisons) ** family


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds emotion/")
    lines = (parser.parse_args().data / "emotion" / "train.txt").read_text(encoding="utf-8").splitlines()
    texts, names = zip(*(line.rsplit(";", 1) for line in lines), strict=True)
    words = CountVectorizer(min_df=2, binary=True, dtype=float).fit_transform(texts)
    labels = np.unique(names, return_inverse=True)[1]
    for learn, read in ((naive_bayes, words), (nearest_neighbour, TfidfTransformer().fit_transform(words))):
        for rows, shots in ((300, 0), (1400, 0), (300, 60)):
            ratio = variance_ratio(learn, read, labels, rows, shots)
            print(f"{learn.__name__}, {rows} rows, trained on {shots or 'all'}: {ratio:.2f}", flush=True)
    for skewness in (1.4, 2):
        print(f"skewness {skewness}, 8 comparisons: {false_share(skewness, 8):.1%} false", flush=True)


if __name__ == "__main__":
    main()
