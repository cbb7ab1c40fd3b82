"""The store for processes on one host: a SQLite file in WAL mode.

Layout 1, marked by the file's application_id and user_version:

    metrics            a row for each name: its number N, its accumulator and its join's tally
    receipts           the last commit of each writer
    ids_N, blocks_N    the join's entries, as `sqlite_table.py` describes
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from streammetrics._errors import FormatError, InputError
from streammetrics._serving.join import Tally
from streammetrics._serving.stores.interface import (
    LAYOUT_VERSION,
    RECEIPT_HORIZON,
    BusyError,
    Stored,
    StoreError,
    check_version,
)
from streammetrics._serving.stores.sqlite_table import SqliteTable

_APPLICATION_ID = int.from_bytes(b"smet")

_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {LAYOUT_VERSION}",
    "CREATE TABLE metrics (number INTEGER PRIMARY KEY, name TEXT UNIQUE NOT NULL, tally TEXT, state BLOB)",
    "CREATE TABLE receipts (writer TEXT PRIMARY KEY, receipt INTEGER, at REAL) WITHOUT ROWID",
)
_DAMAGED = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR)


class SqliteStore:
    most_records = 100_000

    def __init__(self, path: str | os.PathLike[str], *, create: bool) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise InputError("store must be a file, so that other processes can open it")
        self._path = Path(path).expanduser().absolute()  # the process may change folder later
        self.address = str(self._path)
        if self._path.is_dir():
            raise InputError(f"the store {self.address} is a folder: name a file in it")
        if not (self._path.parent if create else self._path).exists():
            raise InputError(f"the {'folder of the ' if create else ''}store {self.address} does not exist")
        self._create = create
        self._db: sqlite3.Connection | None = None

    def names(self) -> list[str]:
        with self._transaction("BEGIN") as db:
            if self._is_new(db):
                return []
            return [name for (name,) in db.execute("SELECT name FROM metrics ORDER BY name")]

    def read(self, name: str, writer: str, now: float) -> Stored:
        with self._transaction("BEGIN") as db:
            if self._is_new(db):
                return Stored(None, Tally(), 0, 0)
            view = _Transaction(db, name, writer, now)
            overdue = view.count_overdue(now - view.tally.ttl) if view.tally.pending else 0
            return Stored(view.state, view.tally, overdue, view.receipt)

    @contextlib.contextmanager
    def write(self, name: str, writer: str, now: float) -> Iterator["_Transaction"]:
        with self._transaction("BEGIN IMMEDIATE") as db:
            if self._is_new(db):
                for statement in _SCHEMA:
                    db.execute(statement)
            added = db.execute("INSERT OR IGNORE INTO metrics (name) VALUES (?)", (name,))
            if added.rowcount:
                SqliteTable(db, added.lastrowid).create()
            yield _Transaction(db, name, writer, now)

    def disconnect(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            db.close()

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        try:
            db = self._db or self._connect()
            db.execute(begin)
            try:
                yield db
            finally:
                db.rollback()
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise BusyError(f"the store {self.address} is locked") from error
            self.disconnect()
            if code in _DAMAGED:
                raise FormatError(f"{self.address} is damaged or is not a store: {error}") from error
            raise StoreError(f"cannot use the store {self.address}: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        # Even a reader opens for writing where it may, so that closing removes the WAL files.
        uri = f"{self._path.as_uri()}?mode={'rwc' if self._create else 'rw'}"
        db = sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            db.execute("BEGIN")
            self._is_new(db)  # another program's file is refused before anything in it changes
            db.rollback()
            if self._create:
                db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA journal_size_limit = 4194304")
            db.execute("PRAGMA cache_size = -32768")
            db.execute("PRAGMA temp_store = MEMORY")
            db.execute("PRAGMA secure_delete = FAST")  # some builds write every freed page again
        except BaseException:
            db.close()
            raise
        self._db = db
        return db

    def _is_new(self, db: sqlite3.Connection) -> bool:
        (application,) = db.execute("PRAGMA application_id").fetchone()
        if application == _APPLICATION_ID:
            check_version(db.execute("PRAGMA user_version").fetchone()[0], self.address)
            return False
        if application or db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise FormatError(f"{self.address} is another program's database: give the store its own file")
        return True


class _Transaction(SqliteTable):
    state: bytes | None

    def __init__(self, db: sqlite3.Connection, name: str, writer: str, now: float) -> None:
        self._writer, self._now = writer, now
        row = db.execute("SELECT number, tally, state FROM metrics WHERE name = ?", (name,)).fetchone()
        tally: str | None
        self._number: int | None
        self._number, tally, self.state = row or (None, None, None)
        self.tally = Tally() if tally is None else Tally.from_json(tally)
        row = db.execute("SELECT receipt FROM receipts WHERE writer = ?", (writer,)).fetchone()
        self.receipt: int = row[0] if row else 0
        super().__init__(db, self._number)

    def commit(self, state: bytes | None, receipt: int) -> None:
        db = self._db
        db.execute(
            "UPDATE metrics SET tally = ?, state = coalesce(?, state) WHERE number = ?",
            (self.tally.to_json(), state, self._number),
        )
        db.execute("DELETE FROM receipts WHERE writer = ? OR at < ?", (self._writer, self._now - RECEIPT_HORIZON))
        if receipt:
            db.execute("INSERT INTO receipts VALUES (?, ?, ?)", (self._writer, receipt, self._now))
        db.commit()
