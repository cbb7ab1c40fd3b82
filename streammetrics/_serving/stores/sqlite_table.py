"""The join's entries in SQLite.

With a row and an index entry for each id, SQLite joins under half as many pairs a second. So ids are
numbered in order of arrival, and their entries are packed by serial number:

    ids_N       key -> serial. Only this narrow table is written in random order.
    blocks_N    serial // 32 -> an array of `_HEAD`s, their payloads end to end, and two flags that
                let a sweep go straight to the oldest waiting or matched entries
"""

from __future__ import annotations

import itertools
import sqlite3
from typing import Any

import numpy as np

from streammetrics._errors import FormatError
from streammetrics._serving.join import MATCHED, Entries, objects
from streammetrics._serving.stores.interface import MOST_SWEPT

_BLOCK = 32
_HEAD = np.dtype([("serial", "<i8"), ("key", "<i8"), ("since", "<f8"), ("size", "<u4"), ("side", "i1")])
_STATEMENT_ROWS = (192, 16, 1)  # few sizes, so that every statement stays prepared
_FLAGS = {False: "has_waiting", True: "has_matched"}
_DAMAGED = "the join's entries in the store are damaged"


class SqliteTable:
    def __init__(self, db: sqlite3.Connection, number: int | None) -> None:
        self._db, self._ids, self._blocks = db, f"ids_{number}", f"blocks_{number}"
        self._keys = self._serials = np.empty(0, np.int64)  # as of the last `find`
        self._found = np.empty(0, _HEAD), objects([])

    def create(self) -> None:
        self._db.execute(f"CREATE TABLE {self._ids} (key INTEGER PRIMARY KEY, serial INTEGER)")
        self._db.execute(
            f"CREATE TABLE {self._blocks} "
            "(block INTEGER PRIMARY KEY, has_waiting INTEGER, has_matched INTEGER, heads BLOB, payloads BLOB)"
        )
        for flag in _FLAGS.values():
            self._db.execute(f"CREATE INDEX {self._blocks}_{flag} ON {self._blocks} (block) WHERE {flag}")

    def find(self, keys: np.ndarray) -> Entries:
        # One string for many rows is much quicker than a tuple for each.
        query = f"SELECT group_concat(coalesce(serial, 0)) FROM ({{}}) LEFT JOIN {self._ids} ON key = column1"
        serials = np.fromstring(",".join(row[0] for row in self._run(query, keys)), np.int64, sep=",")
        known = np.flatnonzero(serials)
        # The newest block comes too, because `replace` fills it up.
        (newest,) = self._db.execute(f"SELECT coalesce(max(block), 0) FROM {self._blocks}").fetchone()
        heads, payloads = self._load(np.append(serials[known], newest * _BLOCK))
        places = heads["serial"].searchsorted(serials[known])
        if (places >= len(heads)).any() or (heads["key"][places] != keys[known]).any():
            raise FormatError(_DAMAGED)
        entries = Entries.absent(len(keys))
        for column, stored in zip(entries, (heads["side"], heads["since"], payloads), strict=True):
            column[known] = stored[places]
        self._keys, self._serials, self._found = keys, serials, (heads, payloads)
        return entries

    def replace(self, positions: np.ndarray, entries: Entries) -> None:
        heads, payloads = self._found
        keys, serials = self._keys[positions], self._serials[positions]
        matched = entries.sides == MATCHED
        kept = ~np.isin(heads["serial"], serials)

        # A match stays in its place, so that it does not write to the table of ids.
        new = np.flatnonzero(~matched | (serials == 0))
        serials[new] = heads["serial"].max(initial=0) + 1 + np.arange(len(new))
        new = new[keys[new].argsort()]
        self._run(f"REPLACE INTO {self._ids} {{}}", keys[new], serials[new])

        added, texts = np.empty(len(keys), _HEAD), entries.payloads.copy()
        texts[matched] = b""
        added["serial"], added["key"], added["since"], added["side"] = (
            serials,
            keys,
            entries.since,
            entries.sides,
        )
        added["size"] = np.fromiter(map(len, texts.tolist()), np.uint32, len(texts))
        order = np.concatenate([heads["serial"][kept], serials]).argsort()
        self._save(
            heads["serial"],
            np.concatenate([heads[kept], added]).take(order),
            np.concatenate([payloads[kept], texts])[order],
        )

    def count_overdue(self, through: float) -> int:
        return len(self._oldest(False, through, 0, 2**62))

    def drop_oldest(self, matched: bool, through: float, at_least: int) -> int:
        oldest = self._oldest(matched, through, at_least, max(at_least, MOST_SWEPT))
        if len(oldest):
            self._run(f"DELETE FROM {self._ids} WHERE key IN ({{}})", np.sort(oldest["key"]))
            heads, payloads = self._load(oldest["serial"])
            kept = ~np.isin(heads["serial"], oldest["serial"])
            self._save(heads["serial"], heads[kept], payloads[kept])
        return len(oldest)

    def _oldest(self, matched: bool, through: float, at_least: int, at_most: int) -> np.ndarray:
        cursor = self._db.execute(f"SELECT heads FROM {self._blocks} WHERE {_FLAGS[matched]} ORDER BY block")
        runs, count = [np.empty(0, _HEAD)], 0
        while count < at_most and (rows := cursor.fetchmany(count // _BLOCK + 1)):
            heads = _heads(rows)
            heads = heads[(heads["side"] == MATCHED) == matched]
            staying = (heads["since"] > through) & (np.arange(count, count + len(heads)) >= at_least)
            if staying.any():
                runs.append(heads[: staying.argmax()])
                break
            runs.append(heads)
            count += len(heads)
        cursor.close()
        return np.concatenate(runs)[:at_most]

    def _load(self, serials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The heads and payloads of the whole blocks that hold these serials, in order."""
        query = f"SELECT heads, payloads FROM ({{}}) CROSS JOIN {self._blocks} ON block = column1"
        rows = self._run(query, np.unique(serials // _BLOCK))
        heads, data = _heads(rows), b"".join([row[1] for row in rows])
        ends = [0, *heads["size"].cumsum().tolist()]
        if ends[-1] != len(data):
            raise FormatError(_DAMAGED)
        return heads, objects([data[start:stop] for start, stop in itertools.pairwise(ends)])

    def _save(self, loaded: np.ndarray, heads: np.ndarray, payloads: np.ndarray) -> None:
        """Write entries, sorted by serial, in place of the blocks that held the serials `loaded`."""
        blocks, starts = np.unique(heads["serial"] // _BLOCK, return_index=True)
        self._run(f"DELETE FROM {self._blocks} WHERE block IN ({{}})", np.setdiff1d(loaded // _BLOCK, blocks))
        matched = heads["side"] == MATCHED
        spans = list(itertools.pairwise([*starts.tolist(), len(heads)]))
        packed, texts, size = heads.tobytes(), payloads.tolist(), _HEAD.itemsize
        self._run(
            f"REPLACE INTO {self._blocks} {{}}",
            blocks,
            np.logical_or.reduceat(~matched, starts),
            np.logical_or.reduceat(matched, starts),
            objects([packed[start * size : stop * size] for start, stop in spans]),
            objects([b"".join(texts[start:stop]) for start, stop in spans]),
        )

    def _run(self, statement: str, *columns: np.ndarray) -> list[Any]:
        """Run a statement over the columns, with a VALUES clause of many rows in place of its `{}`."""
        width = len(columns)
        values: list[Any] = [None] * (width * len(columns[0]))
        for offset, column in enumerate(columns):
            values[offset::width] = column.tolist()
        results: list[Any] = []
        start = 0
        for rows in _STATEMENT_ROWS:
            size = rows * width
            text = statement.format("VALUES " + ",".join([f"({','.join('?' * width)})"] * rows))
            while start + size <= len(values):
                results += self._db.execute(text, values[start : start + size]).fetchall()
                start += size
        return results


def _heads(rows: list[Any]) -> np.ndarray:
    try:
        return np.frombuffer(b"".join([row[0] for row in rows]), _HEAD)
    except (ValueError, TypeError) as error:
        raise FormatError(_DAMAGED) from error
