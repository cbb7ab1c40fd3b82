"""Find an incident before its labels come, and compare two models. It also writes the logs that `make demo` reads.

The models are real, and so are the images: scikit-learn's copy of the UCI Optical Recognition of Handwritten Digits
data. The scanners, the times and the fault are simulated. Each row is a fresh scan of an image held out of training.
"""

import csv
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import streammetrics as sm

START = datetime(2025, 3, 3, tzinfo=UTC)
DAYS, ROWS_PER_DAY = 28, 1800
#: The warehouse's lamp fades on this day, and labels have come only for the days before the other.
FAULT, LABELLED = 20, 16
FOLDER = Path("build/demo")


class Log(NamedTuple):
    days: np.ndarray
    scanners: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    candidate: np.ndarray


def simulate() -> tuple[Log, Log]:
    """A validation set, and four weeks of a model that tells odd digits from even ones."""
    random = np.random.default_rng(0)
    images, digits = load_digits(return_X_y=True)
    train, unseen, train_odd, unseen_odd = train_test_split(images / 16, digits % 2, train_size=600, random_state=0)

    def scan(images: np.ndarray, light: np.ndarray | float = 1.0) -> np.ndarray:
        return images.mean(axis=0) + light * (images - images.mean(axis=0)) + 0.25 * random.normal(size=images.shape)

    scans, odd = scan(np.tile(train, (8, 1))), np.tile(train_odd, 8)
    model = LogisticRegression(max_iter=1000).fit(scans, odd)
    candidate = MLPClassifier((16,), alpha=1, tol=1e-3, random_state=0).fit(scans, odd)

    def log(days: int) -> Log:
        rows = days * ROWS_PER_DAY
        times, chosen = np.sort(random.uniform(0, days, rows)), random.integers(len(unseen), size=rows)
        scanners = random.choice(["front-desk", "mail-room", "warehouse"], rows)
        scans = scan(unseen[chosen], np.where((scanners == "warehouse") & (times >= FAULT), 0.2, 1.0)[:, None])
        return Log(times, scanners, unseen_odd[chosen], *(m.predict_proba(scans)[:, 1] for m in (model, candidate)))

    return log(10), log(DAYS)


def write(name: str, log: Log) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / name).open("w", newline="") as file:
        lines = csv.writer(file, lineterminator="\n")
        lines.writerow(["time", "scanner", "label", "score", "candidate"])
        for day, scanner, label, *scores in zip(*log, strict=True):
            time = f"{START + timedelta(days=day):%Y-%m-%dT%H:%M:%SZ}"
            lines.writerow([time, scanner, label if day < LABELLED else "", *(f"{score:.4f}" for score in scores)])


def watch_without_labels(validation: Log, live: Log) -> None:
    print("Four weeks of scanned digits, judged by their scores alone\n", flush=True)
    reference = sm.Binary("probabilities")
    reference.update(validation.labels, validation.scores, group=validation.scanners)
    drift = sm.Drift(reference, window=sm.TimeWindow("2d", step="1d", clock="event"))
    alerts = sm.Alerts(["estimated_f1<reference-0.02"], reference=reference)
    for day in range(DAYS):
        today = live.days.astype(int) == day
        drift.update(live.scores[today], group=live.scanners[today], time=START + timedelta(days=day))
        for change in alerts.check(drift):
            print(f"{START + timedelta(days=day):%Y-%m-%d}  {change}")

    last = (live.days >= DAYS - 2) & (live.scanners == "warehouse")
    estimate = drift.compute_groups()["warehouse"]["estimated_f1"]
    truth = sm.Binary("probabilities").evaluate(live.labels[last], live.scores[last])["f1"]
    print(f"\nThe warehouse's lamp faded on {START + timedelta(days=FAULT):%Y-%m-%d}.", end=" ")
    print(f"Its F1 is now estimated at {estimate:.2f}, and the labels will say {truth:.2f}.\n")


def compare(live: Log) -> None:
    print("That model (a) and a candidate (b), on the rows that have labels\n", flush=True)
    known = live.days < LABELLED
    comparison = sm.Comparison(sm.Binary("probabilities", metrics=["f1", "roc_auc", "log_loss"]))
    comparison.update(live.labels[known], live.scores[known], live.candidate[known])
    print(comparison.compute(), end="\n\n")


if __name__ == "__main__":
    validation, live = simulate()
    write("validation.csv", validation)
    write("live.csv", live)
    watch_without_labels(validation, live)
    compare(live)
