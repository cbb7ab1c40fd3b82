"""Parquet, whose columns keep their own types."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO

import numpy as np
import polars as pl

from streammetrics._cli.logs.nested import column_at, paths_in, resolve_paths
from streammetrics._cli.logs.rows import LogError, Rows

MAGIC = b"PAR1"
_PROBE_ROWS = 64


def read_parquet(file: IO[bytes], source: str, names: list[str], block_cells: int) -> Iterator[tuple[Rows, float]]:
    """Blocks of rows, each with the share of the file that it is."""
    try:
        scan = pl.scan_parquet(file)
        paths = resolve_paths(names, paths_in(scan.collect_schema()))
        total = scan.select(pl.len()).collect().item()
        scan = scan.select(pl.selectors.by_name(list(dict.fromkeys(path[0] for path in paths))))
        start, length = 0, _PROBE_ROWS
        while start < total:
            frame = scan.slice(start, length).collect()
            columns = {name: column_at(frame, path) for name, path in zip(names, paths, strict=True)}
            lines = np.arange(start + 1, start + 1 + len(frame))
            yield Rows(columns, lines, source=source, unit="row"), len(frame) / total
            start += length
            length = max(1, block_cells // sum(map(_cells_per_row, columns.values())))
    except LogError as error:
        raise LogError(f"{source}: {error}") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise LogError(f"{source}: it is not a whole Parquet file ({str(error).splitlines()[0]})") from None


def _cells_per_row(column: pl.Series) -> int:
    if isinstance(column.dtype, pl.List | pl.Array):
        return max(1, len(column.explode()) // max(1, len(column)))
    return 1
