"""Turning columns of class labels into class numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streammetrics._errors import bad_row, brief
from streammetrics._inputs.arrays import as_key_array
from streammetrics._inputs.keys import LABEL_RULE, Label, label_key
from streammetrics._inputs.screen import Screen
from streammetrics._inputs.vocabulary import Vocabulary, own_codes

MOST_LEARNED_LABELS = 100_000


def ignored(values: np.ndarray, label: Label) -> np.ndarray:
    """Where the values equal `label`."""
    if values.dtype.kind in "biuf":
        if isinstance(label, str):
            return np.zeros(values.shape, bool)
        return values == (np.float64(label) if values.dtype.kind in "bf" else label)
    return (Vocabulary([label], label_key).encode(values.reshape(-1)).codes == 0).reshape(values.shape)


class FixedLabels:
    """Labels given in advance: a count, or the labels in order."""

    def __init__(self, labels: int | tuple[Label, ...], advice: str) -> None:
        self._count = labels if isinstance(labels, int) else len(labels)
        self._numbered = isinstance(labels, int) or labels == tuple(range(self._count))
        self._vocabulary = None if isinstance(labels, int) else Vocabulary(labels, label_key)
        self._dtype = np.int8 if self._count <= 2 else np.int32
        listed = f"0 to {labels - 1}" if isinstance(labels, int) else brief(list(labels))
        self._problem = f"it is not one of the labels, {listed}. {advice}"

    def recogniser(self) -> Callable[[Any], Any]:
        """A quick test that one value is a label. It may raise `TypeError`."""
        if self._vocabulary is not None:
            return self._vocabulary.codes.__contains__
        count = self._count
        return lambda value: (type(value) is int or type(value) is np.int64) and 0 <= value < count

    def encode(self, name: str, values: np.ndarray, screen: Screen) -> np.ndarray:
        """Class numbers of the same shape, with -1 in rows that the screen leaves out."""
        flat = values.reshape(-1)
        if self._numbered and flat.dtype.kind in "biuf":
            codes, clean = own_codes(flat, self._count, self._dtype)
        else:
            encoded = (self._vocabulary or Vocabulary((), label_key)).encode(flat)
            codes, clean = encoded.codes, encoded.valid and not encoded.new
            if not clean:
                unmet = [self._own_code(key) for key in encoded.new]
                codes = np.concatenate([np.arange(encoded.known), unmet, [-1]])[codes]
            codes = codes.astype(self._dtype, copy=False)
        codes = codes.reshape(values.shape)
        if not clean:
            screen.reject(name, values, codes < 0, self._problem)
        return codes

    def _own_code(self, key: Label) -> int:
        return key if self._vocabulary is None and isinstance(key, int) and 0 <= key < self._count else -1


def learn_labels(vocabulary: Vocabulary, columns: dict[str, np.ndarray], screen: Screen) -> list[np.ndarray]:
    """Class numbers for each column, adding the labels of the rows that are kept to the vocabulary."""
    encoded = [vocabulary.encode(values) for values in columns.values()]
    for (name, values), column in zip(columns.items(), encoded, strict=True):
        if not column.valid:
            advice = "For probabilities or scores, pass labels= and input="
            screen.reject(name, values, column.codes < 0, f"{LABEL_RULE}. {advice}")
    if not any(column.new for column in encoded):
        return [column.codes for column in encoded]
    for name, values in columns.items():
        column = vocabulary.encode(screen.kept(values))
        if len(vocabulary) + len(column.new) > MOST_LEARNED_LABELS:
            position = int((column.codes >= MOST_LEARNED_LABELS).argmax())
            row = int(screen.kept(np.arange(len(values)))[position])
            problem = f"at most {MOST_LEARNED_LABELS:,} labels are learned. List them in labels= to use more"
            raise bad_row(name, screen.offset + row, values.item(row), problem)
        vocabulary.extend(column.new)
    return [vocabulary.encode(values).codes for values in columns.values()]


def example_labels(labels: Sequence[Label], ignore_label: Label | None) -> np.ndarray:
    """Two rows of valid labels that are not ignored."""
    usable = [label for label in labels[:3] if label != ignore_label]
    return as_key_array([usable[0], usable[-1]], "labels")
