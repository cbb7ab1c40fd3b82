"""Following a log as it grows, through rotation, truncation and restarts.

A place in a log is an offset and the bytes just before it. Every read takes those bytes again, so it
cannot mistake a file that was truncated and refilled for one that only grew.
"""

from __future__ import annotations

import contextlib
import gzip
import os
import queue
import re
import stat
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, cast

from streammetrics._cli.logs.files import display_name
from streammetrics._cli.logs.rows import Rows
from streammetrics._cli.logs.text import TextLog

_LANDMARK_BYTES = 4096
_PIPE_BYTES = 64 << 10
_MOST_QUEUED = 256
_UNREADABLE = (OSError, EOFError, zlib.error)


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
        self._modified = 0  # in whole seconds, as of the last read

    def poll(self) -> list[Rows] | None:
        """The rows in the next block, or None if the log has not changed."""
        if self._file is None:
            return self._find_place()
        # Looked up before the read: once the next file has data, this one has had its last row.
        status = os.fstat(self._file.fileno())
        successor = self._successor(status)
        data = self._read(self._file, self._block_bytes)
        if data is None:
            return self._find_place()
        if data:
            self._offset += len(data)
            self.share = self._offset / max(self._offset, status.st_size)
            self._modified = int(status.st_mtime)
            self._landmark = (self._landmark + data[-_LANDMARK_BYTES:])[-_LANDMARK_BYTES:]
            return self._log.feed(data, paused=len(data) < self._block_bytes)
        file = successor and _open(successor)
        if not file:
            return None
        if not status.st_nlink and self._offset and self._read(file, 0) is not None:
            self._switch(file)  # replaced by a longer copy of itself, as rsync does
            return []
        rows = self._log.feed(b"", ended=True)
        self._begin(file)
        return rows

    def drain(self) -> list[Rows]:
        """What would be lost by stopping now. A file keeps its rows for the next run."""
        return []

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _read(self, file: IO[bytes], length: int) -> bytes | None:
        """The bytes after our place, or None if this file does not hold that place."""
        try:
            file.seek(self._offset - len(self._landmark))
            data = file.read(len(self._landmark) + length)
        except _UNREADABLE:
            if not isinstance(file, gzip.GzipFile):
                raise
            return None
        return data[len(self._landmark) :] if data.startswith(self._landmark) else None

    def _find_place(self) -> list[Rows] | None:
        """Open the file that holds our place: the log itself, or what it was renamed or copied to."""
        relatives = [(path, status) for path, status in self._neighbours() if self._is_related(path, status)]
        relatives.sort(key=lambda item: (item[1].st_ino != self._inode, item[0] != self._path, -item[1].st_mtime))
        for path, status in relatives:
            if (self._offset or status.st_ino == self._inode) and (file := _open(path)):
                if self._read(file, 0) is not None:
                    self._switch(file)
                    return []
                file.close()
        try:
            file = open(self._path, "rb", buffering=0)  # noqa: SIM115
        except FileNotFoundError:
            if self._inode is None:
                raise
            return None
        if self._offset:
            self._warn(f"{self._path} was truncated or replaced, so it is read from its start")
        rows = self._log.abandon()
        self._begin(file)
        return rows

    def _is_related(self, path: Path, status: os.stat_result) -> bool:
        copied = path.name.startswith(self._path.stem) and status.st_mtime >= self._modified
        return copied or path == self._path or status.st_ino == self._inode

    def _successor(self, ours: os.stat_result) -> Path | None:
        """The file that was written after this one, if it has any data yet."""
        try:
            current = self._path.stat()
        except FileNotFoundError:
            return None
        if os.path.samestat(ours, current):
            return None
        rotated = re.compile(re.escape(self._path.name) + r"[.\-_]\d[\d.\-_T]*(\.gz)?")
        between = [
            (status.st_mtime_ns, path)
            for path, status in self._neighbours()
            if rotated.fullmatch(path.name)
            and status.st_mtime_ns > ours.st_mtime_ns
            and not os.path.samestat(ours, status)
            and not self._is_copy(path)
        ]
        return min(between)[1] if between else self._path if current.st_size else None

    def _is_copy(self, path: Path) -> bool:
        """Whether this is the present file again, compressed or copied."""
        file = _open(path)
        if file is None:
            return True
        with file:
            return bool(self._offset) and self._read(file, 0) is not None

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
        self._offset, self._landmark = 0, b""
        self._log.restart()

    def to_json(self) -> dict[str, Any] | None:
        return {
            "inode": self._inode,
            "offset": self._offset,
            "landmark": self._landmark.decode("latin-1"),
            "modified": self._modified,
            "text": self._log.to_json(),
        }

    def restore(self, stored: dict[str, Any]) -> None:
        self._inode, self._offset, self._modified = (
            stored["inode"],
            int(stored["offset"]),
            int(stored["modified"]),
        )
        self._landmark = stored["landmark"].encode("latin-1")
        self._log.restore(stored["text"])


def _open(path: Path) -> IO[bytes] | None:
    # Unbuffered, because a buffer would go on showing what a truncated file used to hold.
    try:
        return cast(IO[bytes], gzip.open(path)) if path.suffix == ".gz" else open(path, "rb", buffering=0)
    except OSError:
        return None


class PipeFollower:
    """Reads on a thread, since not every system can ask whether a pipe has data."""

    share = 0.0

    def __init__(self, path: str, log: TextLog, block_bytes: int) -> None:
        self._log, self._block_bytes = log, block_bytes
        self._chunks: queue.Queue[bytes | OSError] = queue.Queue(_MOST_QUEUED)
        self.ended = False
        threading.Thread(target=self._pump, args=(path,), daemon=True).start()

    def _pump(self, path: str) -> None:
        try:
            with open(0 if path == "-" else path, "rb", buffering=0, closefd=path != "-") as pipe:
                while chunk := pipe.read(_PIPE_BYTES):
                    self._chunks.put(chunk)
            self._chunks.put(b"")
        except OSError as error:
            self._chunks.put(error)

    def poll(self) -> list[Rows] | None:
        data = bytearray()
        while len(data) < self._block_bytes and not self._chunks.empty():
            chunk = self._chunks.get()
            if isinstance(chunk, OSError):
                raise chunk
            data += chunk
            self.ended = not chunk
            if self.ended:
                return self._log.feed(bytes(data), ended=True)
        return self._log.feed(bytes(data), paused=len(data) < self._block_bytes) if data else None

    def drain(self) -> list[Rows]:
        chunks = [self._chunks.get() for _ in range(self._chunks.qsize())]
        return self._log.feed(b"".join(chunk for chunk in chunks if isinstance(chunk, bytes)), paused=True)

    def close(self) -> None:
        pass

    def to_json(self) -> dict[str, Any] | None:
        """A pipe cannot be read again, so it has no place to save."""
        return None

    def restore(self, stored: dict[str, Any]) -> None:
        pass


Follower = FileFollower | PipeFollower


def follow(path: str, names: list[str], encoding: str, block_bytes: int, warn: Callable[[str], None]) -> Follower:
    log = TextLog(display_name(path), names, encoding)
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        return PipeFollower(path, log, block_bytes)
    return FileFollower(Path(path), log, block_bytes, warn)
