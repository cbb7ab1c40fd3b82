"""Dotted paths into the nested fields of JSON and Parquet."""

from __future__ import annotations

from typing import Any, TypeAlias

import polars as pl

from streammetrics._cli.logs.names import locate, resolve

Path: TypeAlias = tuple[str, ...]
DEEPEST_PATH = 32


def paths_in(record: dict[str, Any], above: Path = ()) -> list[Path]:
    """The path to each value that is not itself a record."""
    paths = []
    for key, value in record.items():
        if isinstance(value, pl.Struct):
            value = value.to_schema()
        if not isinstance(value, dict):
            paths.append((*above, key))
        elif len(above) + 1 < DEEPEST_PATH:
            paths += paths_in(value, (*above, key))
    return paths


def holds(names: list[str], paths: list[Path]) -> bool:
    return len(locate(names, [".".join(path) for path in paths])) == len(names)


def resolve_paths(names: list[str], paths: list[Path]) -> list[Path]:
    return [paths[position] for position in resolve(names, [".".join(path) for path in paths])]


def column_at(frame: pl.DataFrame, path: Path) -> pl.Series:
    column = frame.get_column(path[0])
    for key in path[1:]:
        column = column.struct.unnest().get_column(key)
    return column
