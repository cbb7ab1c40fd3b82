"""Which format version a file needs. It is given the lowest, so that older releases open all that they can."""

from __future__ import annotations

import re

from streammetrics._settings.settings import Settings

_COMMON = {"metrics", "nan_policy", "window", "max_groups", "max_bins"}
_CLASSIFIER = {"input", "labels", "ignore_label", "zero_division", *_COMMON}
_AVERAGES = "(precision|recall|specificity|f1|jaccard)_(macro|micro|weighted|samples)"
_AGREEMENTS = "accuracy|balanced_accuracy|baseline_accuracy|mcc|cohen_kappa|log_loss|brier|ece"
#: The arguments and the metrics of each task of version 1.
VERSION_1 = {
    "binary": (
        {"threshold", *_CLASSIFIER},
        f"{_AGREEMENTS}|precision|recall|specificity|npv|fpr|fnr|f1|jaccard|roc_auc|average_precision|ks",
    ),
    "multiclass": (
        {"top_k", "class_axis", *_CLASSIFIER},
        f"{_AGREEMENTS}|{_AVERAGES}|top_\\d+_accuracy|perplexity|roc_auc_(macro|weighted)|average_precision_macro",
    ),
    "multilabel": (
        {"threshold", *_CLASSIFIER},
        f"{_AVERAGES}|subset_accuracy|hamming_loss|roc_auc_macro|average_precision_macro",
    ),
    "regression": (
        {"n_outputs", "n_features", "baseline_mean", *_COMMON},
        "mae|r?mse|(adjusted_)?r2|explained_variance|bias|max_error|pearson|s?mape|wape|r?msle|median_ae",
    ),
    "summary": ({"quantiles", *_COMMON}, "mean|std|var|min|max|sum|p[\\d.e-]+"),
}


def version_for(settings: Settings) -> int:
    arguments, metrics = VERSION_1.get(settings.task, (None, ""))
    known = set(settings.arguments) == arguments and all(re.fullmatch(metrics, name) for name in settings.metrics)
    return 1 if known and not isinstance(settings.threshold, tuple) else 2
