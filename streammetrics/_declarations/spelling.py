"""The ways to spell a metric's key, and the key that a near miss was meant to be."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

NUMBER = r"(-?\d{1,16}(?:\.\d{1,20})?(?:e[-+]?\d{1,3})?)"
_SYNONYMS = {"dice": "f1", "iou": "jaccard"}
#: Words of other libraries, for which the nearest spelling would be the wrong advice. Earlier ones are tried first.
_FOREIGN = {
    "sensitivity|tpr": "recall",
    "tnr": "specificity",
    "auroc": "roc_auc",
    "auprc|pr_auc|ap": "average_precision",
    "ovr_weighted": "weighted",
    "ovr": "macro",
    "matthews(_corrcoef)?": "mcc",
    "cross_entropy|bce": "log_loss",
    "equal_error_rate": "eer",
    "f_?beta": "f2",
    "miou|mean_iou": "iou_macro",
    "mean_absolute_percentage_error": "mape",
    "mean_absolute_error": "mae",
    "median_absolute_error": "median_ae",
    "root_mean_squared_log_error": "rmsle",
    "root_mean_squared_error": "rmse",
    "mean_squared_log_error": "msle",
    "mean_squared_error": "mse",
    "quantile_loss": "pinball",
}
#: These say nothing of which metric is meant.
_FILLERS = frozenset({"neg", "mean", "score", "loss", "at"})


def spelt(number: float) -> str:
    """As it stands in a key."""
    return repr(number + 0.0).removesuffix(".0")


def canonical(key: str) -> str:
    """The one spelling that "dice_macro" shares with "f1_macro", and "huber_1.0" with "huber_1"."""
    first, joint, rest = key.partition("_")
    key = _SYNONYMS.get(first, first) + joint + rest
    return re.sub(rf"(?<=_){NUMBER}$|(?<=^f){NUMBER}", lambda found: spelt(float(found[0])), key)


def nearest(name: str, keys: Sequence[str]) -> str | None:
    """The first key that has the name's words and the fewest others, if any has. A word may be short or mistyped."""
    name = re.sub(r"[\s@-]+", "_", name.lower())
    for theirs, ours in _FOREIGN.items():
        name = re.sub(f"(?<![a-z])({theirs})(?![a-z])", ours, name)
    if (first := name.partition("_")[0]) in _SYNONYMS:
        keys = [re.sub(f"^{_SYNONYMS[first]}(?=_|$)", first, key) for key in keys]
    words = [word for word in name.split("_") if word and word not in _FILLERS]
    found = [key for key in keys if key.replace("_", "") == name.replace("_", "")]
    for alike in (str.__eq__, _resembles):
        fitting = [key for key in keys if words and _has_words(key.split("_"), words, alike)]
        found += sorted(fitting, key=lambda key: (key.count("_"), not key.startswith(words[0])))
    return found[0] if found else None


def _has_words(own: list[str], words: list[str], alike: Callable[[str, str], bool]) -> bool:
    return all(any(alike(word, other) for other in own) for word in words)


def _resembles(word: str, other: str) -> bool:
    """Short words that differ by a letter, such as "mase" and "mape", are different metrics."""
    import difflib

    shortened = len(word) > 2 and len(other) > 4 and other.startswith(word)
    mistyped = len(word) > 5 and difflib.SequenceMatcher(None, word, other).ratio() >= 0.8
    return sorted(word) == sorted(other) or shortened or mistyped
