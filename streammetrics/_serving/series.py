"""The Prometheus series of a scrape's figures. Their names are public and never change."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from streammetrics._inputs.keys import Key
from streammetrics._serving.figures import OUTCOMES, Figures, ResultFigures
from streammetrics._serving.join import JoinStatus
from streammetrics._settings.windows import timed

# What the text format cannot carry, or carries badly. The client escapes newlines itself.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
#: A metric's series cannot be named as one of ours is, nor end as those of Prometheus's other types do.
_RESERVED = re.compile(
    r"group_.*|(.*_)?(total|count|sum|bucket|created|info|gcount|gsum)|(window_|skipped_|late_)?rows|confusion|"
    r"join_(matched|pending|expired|duplicate)|store_up|flush_lag_seconds"
)

_Labels = dict[str, str]


class SeriesFamily(NamedTuple):
    name: str  # without the prefix; counters end in _total
    help: str
    samples: list[tuple[_Labels, float]]


def version_label(version: str) -> _Labels:
    return {"version": _text(version)} if version else {}


def metric_families(versions: Mapping[str, Figures]) -> list[SeriesFamily]:
    """Every family that these versions' settings can give, some with no samples."""
    names = _series_names(versions.values())
    families: dict[str, SeriesFamily] = {}
    for version, figures in versions.items():
        for family in _of_version(figures, version_label(version), names):
            families.setdefault(family.name, family._replace(samples=[])).samples.extend(family.samples)
    return list(families.values())


def join_families(status: JoinStatus, labels: _Labels) -> Iterator[SeriesFamily]:
    yield SeriesFamily("join_matched_total", "Predictions paired with a label.", [(labels, status.matched)])
    yield SeriesFamily("join_pending", "Predictions and labels that wait to be paired.", [(labels, status.pending)])
    yield SeriesFamily("join_expired_total", "Predictions and labels dropped unpaired.", [(labels, status.expired)])
    yield SeriesFamily("join_duplicate_total", "Repeated predictions and labels.", [(labels, status.duplicate)])


def store_family(up: bool, labels: _Labels) -> SeriesFamily:
    return SeriesFamily("store_up", "1 if this scrape could flush to the store and read it.", [(labels, up)])


def lag_family(seconds: float, labels: _Labels) -> SeriesFamily:
    return SeriesFamily("flush_lag_seconds", "The longest flush of any worker in the last minute.", [(labels, seconds)])


def _series_names(versions: Collection[Figures]) -> dict[str, str]:
    """A valid and distinct name for each metric. Where two would be alike, a built-in one keeps it."""
    users = {
        key: not isinstance(each.task.asked.get(key, key), str) for each in versions for key in each.pooled.metrics
    }
    names: dict[str, str] = {}
    for key in sorted(users, key=lambda key: (users[key], "." in key, key)):
        name = "sum_of_values" if key == "sum" else re.sub(r"\W", "_", key)
        name = f"metric_{name}_value" if _RESERVED.fullmatch(name) else name
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        names[key] = next(each for each in itertools.chain([name], numbered) if each not in names.values())
    return names


def _of_version(figures: Figures, labels: _Labels, names: Mapping[str, str]) -> Iterator[SeriesFamily]:
    texts = label_texts(figures.groups) if list(figures.groups) != [None] else {}
    yield from _of_results(figures, [(labels, figures.pooled)], names, "", "")
    # Families of their own, so that a sum over groups does not count the pooled series too.
    by_group = [(labels | {"group": text}, figures.groups[key]) for key, text in texts.items()]
    yield from _of_results(figures, by_group, names, "group_", ", by group")
    yield SeriesFamily("skipped_rows_total", "Rows left out for a missing value.", [(labels, figures.skipped)])
    if timed(figures.task.settings.window) is not None:
        yield SeriesFamily("late_rows_total", "Rows that arrived after their window.", [(labels, figures.late)])


def _of_results(
    figures: Figures, results: list[tuple[_Labels, ResultFigures]], names: Mapping[str, str], prefix: str, scope: str
) -> Iterator[SeriesFamily]:
    for key in figures.pooled.metrics:
        samples = [(labels, result.metrics[key]) for labels, result in results]
        yield SeriesFamily(prefix + names[key], f"The metric {key}{scope}.", samples)
    counts: list[tuple[_Labels, float]] = [(labels, result.rows) for labels, result in results]
    if figures.task.settings.window is not None:
        yield SeriesFamily(f"{prefix}window_rows", f"Rows in the window{scope}.", counts)
        return
    yield SeriesFamily(f"{prefix}rows_total", f"Rows counted{scope}.", counts)
    if figures.has_confusion:
        samples = _confusion(results, figures.classes)
        yield SeriesFamily(f"{prefix}confusion_total", f"True and false positives and negatives{scope}.", samples)


def _confusion(
    results: list[tuple[_Labels, ResultFigures]], classes: Collection[Key] | None
) -> list[tuple[_Labels, float]]:
    if not any(result.confusion for _, result in results):
        return []
    columns = [{}] if classes is None else [{"class": text} for text in label_texts(classes).values()]
    return [
        (labels | column | {"outcome": outcome}, count)
        for labels, result in results
        for outcome, counts in zip(OUTCOMES, result.confusion or (), strict=True)
        for column, count in zip(columns, counts, strict=True)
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
