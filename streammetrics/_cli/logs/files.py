"""Reading finished logs from start to end."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO

from streammetrics._cli.logs import parquet
from streammetrics._cli.logs.block import Block, LogError
from streammetrics._cli.logs.text import TextLog

GZIP_MAGIC = b"\x1f\x8b"


def display_name(path: str) -> str:
    return "standard input" if path == "-" else path


class Files:
    """The rows of each file in turn. Of their `size` in bytes, unknown for a pipe, `done` have been read."""

    def __init__(self, paths: Sequence[str], names: list[str], encoding: str, block_bytes: int) -> None:
        self._paths, self._names, self._encoding, self._block_bytes = paths, names, encoding, block_bytes
        sizes = [os.stat(path).st_size for path in paths if path != "-"]  # a missing file fails at once
        self.size = sum(sizes) if all(path != "-" and os.path.isfile(path) for path in paths) else None
        self.done = 0.0

    def __iter__(self) -> Iterator[Block]:
        empty = True
        for path in self._paths:
            source = display_name(path)
            with _open(path) as file:
                if file.peek(4).startswith(parquet.MAGIC):
                    yield from self._read_parquet(file, source)
                    empty = False
                else:
                    log = TextLog(source, self._names, self._encoding)
                    yield from self._read_text(file, source, log)
                    empty &= log.empty
        if empty:  # one empty file among others is only a log that has just been rotated
            raise LogError(f"{display_name(self._paths[0])} is empty")

    def _read_text(self, file: io.BufferedReader, source: str, log: TextLog) -> Iterator[Block]:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file
        before, ended = self.done, False
        while not ended:
            try:
                data = stream.read(self._block_bytes)
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise LogError(f"{source}: its gzip data is cut short or damaged ({error})") from None
            ended = len(data) < self._block_bytes
            self.done = before + file.tell() if file.seekable() else self.done + len(data)
            yield from log.feed(data, ended=ended)

    def _read_parquet(self, file: IO[bytes], source: str) -> Iterator[Block]:
        with contextlib.ExitStack() as stack:
            if not file.seekable():  # the index of a Parquet file is at its end
                piped, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(piped, file)
            size = file.seek(0, io.SEEK_END)
            file.seek(0)
            for block, share in parquet.read_parquet(file, source, self._names, self._block_bytes // 4):
                self.done += share * size
                yield block


def _open(path: str) -> io.BufferedReader:
    return open(0 if path == "-" else path, "rb", closefd=path != "-")
