"""Following a log as it grows, through rotation, truncation and restarts.

A place in a log is an offset and the bytes just before it. Every read takes those bytes again, so it
cannot mistake a file that was truncated and refilled for one that only grew.
"""

from __future__ import annotations

import contextlib
import gzip
import os
import re
import stat
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, cast

from streammetrics._cli.logs.block import Block
from streammetrics._cli.logs.files import display_name
from streammetrics._cli.logs.pipe import PipeFollower
from streammetrics._cli.logs.text import TextLog

_LANDMARK_BYTES = 4096


class FileFollower:
    ended = False
    #: How much of the present file has been read.
    share = 0.0

    def __init__(self, path: Path, log: TextLog, block_bytes: int, warn: Callable[[str], None]) -> None:
        self._path, self._log, self._block_bytes, self._warn = path, log, block_bytes, warn
        self._file: IO[bytes] | None = None
        self._inode: int | None = None
        self._offset = 0
        self._landmark = b""
        #: Whether this file has yet to give a row. Its landmark is then a header, which others share.
        self._fresh = True
        #: When the last file that gave rows had last changed. Files rotated before that are done with.
        self._modified = 0

    def poll(self) -> list[Block] | None:
        """The rows in the next block, or None if the log has not changed."""
        if self._file is None:
            return self._find_place()
        status = os.fstat(self._file.fileno())
        if self._fresh and (missed := self._missed(self._file, status)):
            self._begin(missed)
            return []
        # Looked up before the read: once the next file has data, this one has had its last row.
        successor = self._successor(status)
        data = self._read(self._file, self._block_bytes)
        if data is None:
            return self._find_place()
        if data:
            return self._take(data, status)
        file = None if successor is None else _open(successor)
        if file is None:
            return None
        if not status.st_nlink and not self._fresh and self._read(file, 0) is not None:
            self._switch(file)  # replaced by a longer copy of itself, as rsync does
            return []
        blocks = self._log.feed(b"", ended=True)
        self._modified = status.st_mtime_ns
        self._begin(file)
        return blocks

    def drain(self) -> list[Block]:
        """What would be lost by stopping now. A file keeps its rows for the next run."""
        return []

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _read(self, file: IO[bytes], length: int) -> bytes | None:
        """The bytes after our place, or None if this file does not hold that place."""
        data = _read_at(file, self._offset - len(self._landmark), len(self._landmark) + length)
        return data[len(self._landmark) :] if data.startswith(self._landmark) else None

    def _take(self, data: bytes, status: os.stat_result) -> list[Block]:
        self._offset += len(data)
        self._landmark = (self._landmark + data[-_LANDMARK_BYTES:])[-_LANDMARK_BYTES:]
        self.share = self._offset / max(self._offset, status.st_size)
        blocks = self._log.feed(data, paused=len(data) < self._block_bytes)
        self._fresh &= not any(len(rows.lines) or rows.rejects.count for rows in blocks)
        if not self._fresh:
            self._modified = status.st_mtime_ns
        return blocks

    def _find_place(self) -> list[Block] | None:
        """Open the file that holds our place: the log itself, or what it was renamed or copied to."""
        relatives = [(path, status) for path, status in self._neighbours() if self._is_related(path, status)]
        relatives.sort(key=lambda item: (item[1].st_ino != self._inode, item[0] != self._path, -item[1].st_mtime))
        for path, _ in relatives:
            if file := self._open_at_place(path):
                self._switch(file)
                return []
        try:
            file = open(self._path, "rb", buffering=0)  # noqa: SIM115
        except FileNotFoundError:
            if self._inode is None:
                raise
            return None
        if self._inode is None:  # what was rotated before we began is not ours to read
            self._modified = os.fstat(file.fileno()).st_mtime_ns
        if not self._fresh:
            self._warn(f"{self._path} was truncated or replaced, so it is read from its start")
        blocks = [] if self._fresh else self._log.abandon()
        self._begin(file)
        return blocks

    def _is_related(self, path: Path, status: os.stat_result) -> bool:
        if self._fresh:  # an older file may have been given our inode, when it was compressed
            return self._offset > 0 and status.st_ino == self._inode and status.st_mtime_ns > self._modified
        recent = status.st_mtime >= self._modified // 10**9  # a copy's time may be cut to the second
        copied = recent and path.name.startswith(self._path.stem)
        return copied or path == self._path or status.st_ino == self._inode

    def _open_at_place(self, path: Path) -> IO[bytes] | None:
        file = _open(path)
        if file is not None and self._read(file, 0) is None:
            file.close()
            return None
        return file

    def _successor(self, ours: os.stat_result) -> Path | None:
        """The file that was written after this one, if it has any data yet."""
        try:
            current = self._path.stat()
        except FileNotFoundError:
            return None
        if os.path.samestat(ours, current):
            return None
        for path, _ in self._rotated_since(ours.st_mtime_ns, ours):
            copy = None if self._fresh else self._open_at_place(path)
            if copy is None:
                return path
            copy.close()  # this file again, compressed or copied
        return self._path if current.st_size else None

    def _missed(self, file: IO[bytes], ours: os.stat_result) -> IO[bytes] | None:
        """A file of rows that came and were rotated away between two looks."""
        for path, status in self._rotated_since(self._modified, ours):
            if status.st_mtime_ns <= ours.st_mtime_ns and (older := _open(path)):
                start = _read_at(older, 0, _LANDMARK_BYTES)
                if start != _read_at(file, 0, len(start)):
                    return older
                older.close()
        return None

    def _rotated_since(self, modified: int, ours: os.stat_result) -> list[tuple[Path, os.stat_result]]:
        """Files named like app.log.1 or app.log-20250101.gz, oldest first."""
        rotated = re.compile(re.escape(self._path.name) + r"[.\-_]\d[\d.\-_T]*(\.gz)?")
        found = [
            (path, status)
            for path, status in self._neighbours()
            if rotated.fullmatch(path.name) and status.st_mtime_ns > modified and not os.path.samestat(ours, status)
        ]
        return sorted(found, key=lambda item: item[1].st_mtime_ns)

    def _neighbours(self) -> list[tuple[Path, os.stat_result]]:
        found = []
        with contextlib.suppress(OSError):
            for path in self._path.parent.iterdir():
                with contextlib.suppress(OSError):  # files come and go during a rotation
                    if stat.S_ISREG((status := path.stat()).st_mode):
                        found.append((path, status))
        return found

    def _switch(self, file: IO[bytes]) -> None:
        self.close()
        self._file, self._inode = file, os.fstat(file.fileno()).st_ino

    def _begin(self, file: IO[bytes]) -> None:
        self._switch(file)
        self._offset, self._landmark, self._fresh = 0, b"", True
        self._log.restart()

    def to_json(self) -> dict[str, Any] | None:
        return {
            "inode": self._inode,
            "offset": self._offset,
            "landmark": self._landmark.decode("latin-1"),
            "fresh": self._fresh,
            "modified": self._modified,
            "text": self._log.to_json(),
        }

    def restore(self, stored: dict[str, Any]) -> None:
        self._inode, self._offset, self._modified = stored["inode"], int(stored["offset"]), int(stored["modified"])
        self._landmark, self._fresh = stored["landmark"].encode("latin-1"), bool(stored["fresh"])
        self._log.restore(stored["text"])


def _open(path: Path) -> IO[bytes] | None:
    # Unbuffered, because a buffer would go on showing what a truncated file used to hold.
    try:
        return cast(IO[bytes], gzip.open(path)) if path.suffix == ".gz" else open(path, "rb", buffering=0)
    except OSError:
        return None


def _read_at(file: IO[bytes], offset: int, length: int) -> bytes:
    try:
        file.seek(offset)
        return file.read(length)
    except (gzip.BadGzipFile, EOFError, zlib.error):  # such as an archive that is still being written
        return b""


Follower = FileFollower | PipeFollower


def follow(path: str, names: list[str], encoding: str, block_bytes: int, warn: Callable[[str], None]) -> Follower:
    log = TextLog(display_name(path), names, encoding, warn)
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        return PipeFollower(path, log, block_bytes)
    return FileFollower(Path(path), log, block_bytes, warn)
