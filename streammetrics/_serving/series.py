"""The Prometheus series of an accumulator. Their names are public and never change."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from streammetrics._inputs.keys import Key
from streammetrics._results.result import Result
from streammetrics._serving.join import JoinStatus
from streammetrics._settings.windows import timed
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.interface import task_of

MOST_CONFUSION_SERIES = 100_000

_OUTCOMES = ("tp", "fp", "fn", "tn")
# What the text format cannot carry, or carries badly. The client escapes newlines itself.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")

_Labels = dict[str, str]


class SeriesFamily(NamedTuple):
    name: str  # without the prefix; counters end in _total
    help: str
    samples: list[tuple[_Labels, float]]


def accumulator_families(accumulator: Accumulator) -> Iterator[SeriesFamily]:
    """Every family that these settings can give, some with no samples."""
    pooled, groups = accumulator.compute(), accumulator.compute_groups()
    texts = label_texts(groups) if list(groups) != [None] else {}
    yield from _results(accumulator, pooled, [({}, pooled)], "", "")
    # Families of their own, so that a sum over groups does not count the pooled series too.
    by_group = [({"group": text}, groups[key]) for key, text in texts.items()]
    yield from _results(accumulator, pooled, by_group, "group_", ", by group")
    yield SeriesFamily("skipped_rows_total", "Rows left out for a missing value.", [({}, pooled.skipped)])
    if timed(task_of(accumulator).settings.window) is not None:
        yield SeriesFamily("late_rows_total", "Rows that arrived after their window.", [({}, pooled.late)])


def join_families(status: JoinStatus) -> Iterator[SeriesFamily]:
    yield SeriesFamily("join_matched_total", "Predictions paired with a label.", [({}, status.matched)])
    yield SeriesFamily("join_pending", "Predictions and labels that wait to be paired.", [({}, status.pending)])
    yield SeriesFamily("join_expired_total", "Predictions and labels dropped unpaired.", [({}, status.expired)])
    yield SeriesFamily("join_duplicate_total", "Repeated predictions and labels.", [({}, status.duplicate)])


def store_family(up: bool) -> SeriesFamily:
    return SeriesFamily("store_up", "1 if this scrape could flush to the store and read it.", [({}, up)])


def _results(
    accumulator: Accumulator, pooled: Result, results: list[tuple[_Labels, Result]], prefix: str, scope: str
) -> Iterator[SeriesFamily]:
    settings = task_of(accumulator).settings
    for key in pooled:
        # Prometheus keeps the suffix _sum for histograms and summaries.
        name = "sum_of_values" if key == "sum" else re.sub(r"\W", "_", key)
        yield SeriesFamily(prefix + name, f"The metric {key}{scope}.", [(labels, r[key]) for labels, r in results])
    counts: list[tuple[_Labels, float]] = [(labels, result.count) for labels, result in results]
    if settings.window is not None:
        yield SeriesFamily(f"{prefix}window_rows", f"Rows in the window{scope}.", counts)
        return
    yield SeriesFamily(f"{prefix}rows_total", f"Rows counted{scope}.", counts)
    if hasattr(pooled, "tp"):  # which depends on the task, its threshold and the metrics kept
        samples = _confusion(results, pooled.labels if np.ndim(pooled.tp) else None)
        yield SeriesFamily(f"{prefix}confusion_total", f"True and false positives and negatives{scope}.", samples)


def _confusion(results: list[tuple[_Labels, Result]], classes: Collection[Key] | None) -> list[tuple[_Labels, float]]:
    if not 0 < len(_OUTCOMES) * (1 if classes is None else len(classes)) * len(results) <= MOST_CONFUSION_SERIES:
        return []
    columns = [{}] if classes is None else [{"class": text} for text in label_texts(classes).values()]
    return [
        (labels | column | {"outcome": outcome}, count)
        for labels, result in results
        for outcome in _OUTCOMES
        for column, count in zip(columns, np.atleast_1d(getattr(result, outcome)).tolist(), strict=True)
    ]


def label_texts(keys: Collection[Key]) -> dict[Key, str]:
    """A safe and distinct label value for each key.

    Strings keep their text. Where another key would read the same, as 1 and "1" do, it is numbered.
    """
    texts = {key: _text(key) for key in keys}
    taken = {text for key, text in texts.items() if key == text}
    clashes: dict[str, int] = {}
    for key, plain in texts.items():
        if key != plain:
            text = plain
            while text in taken:
                clashes[plain] = clashes.get(plain, 1) + 1
                text = f"{plain} ({clashes[plain]})"
            texts[key] = text
            taken.add(text)
    return texts


def _text(key: Key) -> str:
    if isinstance(key, tuple):
        return ",".join(map(_text, key))
    return "" if key is None else _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(key))
