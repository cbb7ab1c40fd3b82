"""The store for replicas on several hosts: a Redis server.

Layout 1. `streammetrics:names` is the set of names, and each name has these keys, under
`streammetrics:{NAME}:`

    metric       a hash: layout version, accumulator, the join's tally and last serial number, and
                 for each writer a receipt: the number and time of its last commit
    entries      a hash: each known id's serial, side, time and payload
    waiting      a sorted set: serial and id, by time
    matched      the same, for ids that have matched
    turn         present while a writer works

Merging happens in the client, so a commit is a MULTI that fails if `metric` has changed since it was
read. That alone makes it safe; `turn` only keeps writers from wasting each other's work.
"""

import contextlib
import struct
import urllib.parse
from collections.abc import Iterator
from typing import Any

import numpy as np

from streammetrics._errors import FormatError, InputError
from streammetrics._extras import require
from streammetrics._serving.join import MATCHED, Entries, Tally
from streammetrics._serving.stores.interface import (
    LAYOUT_VERSION,
    MOST_SWEPT,
    RECEIPT_HORIZON,
    BusyError,
    Stored,
    StoreError,
    check_version,
)

_NAMES = "streammetrics:names"
_RECEIPT_FIELD = b"receipt:"
_TIMEOUT = 5.0
_TURN_MS = 2000  # all that a writer killed during its turn delays the others

_ID = struct.Struct(">q")
_ENTRY = struct.Struct(">qBd")  # serial, side, since; the payload follows
_RECEIPT = struct.Struct(">qd")
_SERIAL = slice(0, 8)  # big-endian, so that members with equal times sort in order of arrival


def _key(name: str, part: str) -> str:
    return f"streammetrics:{{{name}}}:{part}"


class RedisStore:
    most_records = 10_000

    def __init__(self, url: str) -> None:
        self._redis = require("redis", "redis")
        try:
            parts = urllib.parse.urlsplit(url)
            # An unescaped password would be taken for a host or a path, and so reach the logs.
            if url.count("@") != parts.netloc.count("@"):
                raise ValueError
            self._client = self._redis.Redis.from_url(url, socket_timeout=_TIMEOUT, socket_connect_timeout=_TIMEOUT)
            pool = self._client.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # rejects unknown options, and does no I/O
        except (ValueError, TypeError, self._redis.RedisError):
            raise InputError(
                "the Redis URL cannot be read. It has the form redis://user:password@host:6379/0, "
                "with any special characters in the password percent-encoded"
            ) from None
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def names(self) -> list[str]:
        with self._errors():
            return sorted(name.decode() for name in self._client.smembers(_NAMES))

    def read(self, name: str, writer: str, now: float) -> Stored:
        # No MULTI, which a full server refuses. What must agree is in the one hash.
        with self._errors():
            fields = "layout", "tally", "state", _RECEIPT_FIELD + writer.encode()
            layout, counts, state, receipt = self._client.hmget(_key(name, "metric"), fields)
            tally = self._tally(layout, counts)
            overdue = tally.pending and self._client.zcount(_key(name, "waiting"), "-inf", now - tally.ttl)
            return Stored(state, tally, min(overdue, tally.pending), _RECEIPT.unpack(receipt)[0] if receipt else 0)

    @contextlib.contextmanager
    def write(self, name: str, writer: str, now: float) -> Iterator["_Transaction"]:
        with self._errors(), self._client.pipeline() as pipe:
            if not self._client.set(_key(name, "turn"), writer, nx=True, px=_TURN_MS):
                raise BusyError(f"the store {self.address} is locked")
            try:
                pipe.watch(_key(name, "metric"))
                fields = pipe.hgetall(_key(name, "metric"))
                tally = self._tally(fields.get(b"layout"), fields.get(b"tally"))
                yield _Transaction(pipe, name, writer, now, fields, tally)
            finally:
                if pipe.watching:  # there was no commit, and the connection still works
                    self._client.delete(_key(name, "turn"))

    def disconnect(self) -> None:
        self._client.connection_pool.disconnect()

    def _tally(self, layout: bytes | None, tally: bytes | None) -> Tally:
        if layout is not None:
            check_version(layout.decode(errors="replace"), self.address)
        return Tally() if tally is None else Tally.from_json(tally)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except self._redis.WatchError as error:
            raise BusyError(f"a commit to the store {self.address} was interrupted") from error
        except self._redis.RedisError as error:
            raise StoreError(f"cannot use the store {self.address}: {error}") from error
        except struct.error as error:
            raise FormatError(f"the store {self.address} is damaged") from error


class _Transaction:
    """Reads go to the server at once, and writes are held back for the commit."""

    def __init__(self, pipe: Any, name: str, writer: str, now: float, fields: dict[bytes, bytes], tally: Tally) -> None:
        self._pipe, self._name, self._now, self._mine = pipe, name, now, _RECEIPT_FIELD + writer.encode()
        self.state, self.tally = fields.get(b"state"), tally
        (self._serial,) = _ID.unpack(fields.get(b"serial", bytes(_ID.size)))
        self._receipts = {f: _RECEIPT.unpack(packed) for f, packed in fields.items() if f.startswith(_RECEIPT_FIELD)}
        self.receipt: int = self._receipts.get(self._mine, (0,))[0]
        self._fields: list[bytes] = []
        self._found: list[bytes | None] = []
        self._entries: dict[bytes, bytes] = {}
        self._forgotten: list[bytes] = []
        # For the waiting set, then for the matched set:
        self._added: tuple[dict[bytes, float], ...] = ({}, {})
        self._removed: tuple[set[bytes], ...] = (set(), set())

    def _queue(self, matched: bool) -> str:
        return _key(self._name, "matched" if matched else "waiting")

    def find(self, keys: np.ndarray) -> Entries:
        self._fields = list(map(_ID.pack, keys.tolist()))
        self._found = self._pipe.hmget(_key(self._name, "entries"), self._fields)
        entries = Entries.absent(len(keys))
        for position, packed in enumerate(self._found):
            if packed is not None:
                _, entries.sides[position], entries.since[position] = _ENTRY.unpack_from(packed)
                entries.payloads[position] = packed[_ENTRY.size :]
        return entries

    def replace(self, positions: np.ndarray, entries: Entries) -> None:
        columns = (column.tolist() for column in (positions, *entries))
        for position, side, since, payload in zip(*columns, strict=True):
            field, old = self._fields[position], self._found[position]
            if old is not None:
                self._removed[_ENTRY.unpack_from(old)[1] == MATCHED].add(old[_SERIAL] + field)
            self._serial += 1
            packed = _ENTRY.pack(self._serial, side, since)
            self._entries[field] = packed if side == MATCHED else packed + payload
            self._added[side == MATCHED][packed[_SERIAL] + field] = since

    def drop_oldest(self, matched: bool, through: float, at_least: int) -> int:
        key, added, removed = self._queue(matched), self._added[matched], self._removed[matched]
        most = max(at_least, MOST_SWEPT)
        wanted = min(most, max(at_least, self._pipe.zcount(key, "-inf", through)))
        stored = self._pipe.zrange(key, 0, wanted + len(removed) - 1, withscores=True) if wanted else []
        oldest: list[bytes] = []
        for member, since in [*stored, *added.items()]:
            if member not in removed:
                if len(oldest) >= (at_least if since > through else most):
                    break
                oldest.append(member)
        removed.update(oldest)
        self._forgotten += [member[_SERIAL.stop :] for member in oldest]
        return len(oldest)

    def commit(self, state: bytes | None, receipt: int) -> None:
        pipe, name = self._pipe, self._name
        pipe.multi()
        pipe.sadd(_NAMES, name)
        fields = {"layout": LAYOUT_VERSION, "tally": self.tally.to_json(), "serial": _ID.pack(self._serial)}
        pipe.hset(_key(name, "metric"), mapping=fields if state is None else {**fields, "state": state})
        if self._entries:
            pipe.hset(_key(name, "entries"), mapping=self._entries)
        if self._forgotten:
            pipe.hdel(_key(name, "entries"), *self._forgotten)
        for matched in (False, True):
            if self._added[matched]:
                pipe.zadd(self._queue(matched), self._added[matched])
            if self._removed[matched]:
                pipe.zrem(self._queue(matched), *self._removed[matched])
        stale = [field for field, (_, at) in self._receipts.items() if at < self._now - RECEIPT_HORIZON]
        pipe.hdel(_key(name, "metric"), self._mine, *stale)
        if receipt:
            pipe.hset(_key(name, "metric"), self._mine, _RECEIPT.pack(receipt, self._now))
        pipe.delete(_key(name, "turn"))
        pipe.execute()
