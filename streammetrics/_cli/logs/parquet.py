"""Parquet, whose columns keep their own types."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO

import numpy as np
import polars as pl

from streammetrics._cli.logs.block import Block, LogError
from streammetrics._cli.logs.nested import column_at, paths_in, resolve_paths

MAGIC = b"PAR1"
_PROBE_ROWS = 64


def read_parquet(file: IO[bytes], source: str, names: list[str], block_cells: int) -> Iterator[tuple[Block, float]]:
    """Blocks of rows, each with the share of the file that it is."""
    try:
        scan = pl.scan_parquet(file)
        paths = resolve_paths(names, paths_in(scan.collect_schema()))
        total = scan.select(pl.len()).collect().item()
        scan = scan.select(pl.selectors.by_name(list(dict.fromkeys(path[0] for path in paths))))
        probe = scan.head(_PROBE_ROWS).collect()
        length = max(1, block_cells // sum(_cells_per_row(column_at(probe, path)) for path in paths))
        start = 1
        for frame in scan.collect_batches(chunk_size=length):
            columns = {name: column_at(frame, path) for name, path in zip(names, paths, strict=True)}
            yield Block(columns, np.arange(start, start + len(frame)), source=source, unit="row"), len(frame) / total
            start += len(frame)
        if start != total + 1:
            raise LogError(f"it is not a whole Parquet file (it claims {total:,} rows and holds {start - 1:,})")
    except LogError as error:
        raise LogError(f"{source}: {error}") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise LogError(f"{source}: it is not a whole Parquet file ({str(error).splitlines()[0]})") from None


def _cells_per_row(column: pl.Series) -> int:
    if isinstance(column.dtype, pl.List | pl.Array):
        return max(1, len(column.explode()) // max(1, len(column)))
    return 1
