"""Imports point one way, and the base install needs numpy and numba alone."""

import ast
import re

from tests.project.support import ROOT, python

PACKAGE = ROOT / "streammetrics"
LAYERS = ["_errors", "_extras", *re.findall(r"^\| `(_\w+)`", (ROOT / "docs/architecture.md").read_text("utf-8"), re.M)]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from re.findall(
                r"\bstreammetrics\.(_[a-z]+)", " ".join(f"{node.module}.{n.name}" for n in node.names)
            )
        elif isinstance(node, ast.Import):
            yield from re.findall(r"\bstreammetrics\.(_[a-z]+)", " ".join(name.name for name in node.names))


def test_each_folder_imports_only_those_above_it_in_the_architecture_page():
    assert {path.stem for path in PACKAGE.glob("_[a-z]*")} == set(LAYERS)
    for position, layer in enumerate(LAYERS):
        for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
            assert set(imported_layers(path)) <= set(LAYERS[: position + 1]), path


def test_no_optional_library_is_imported_before_it_is_needed(tmp_path):
    code = """
import sys, streammetrics as sm
assert "numba" not in sys.modules
m = sm.Binary("probabilities", window=sm.TimeWindow("1h"))
m.update([0, 1], [0.2, 0.7], group="a")
str(sm.from_bytes(m.to_bytes()).compute_groups())
sm.Shared(sm.Binary(), "m.db").close()
print(*sys.modules)
"""
    optional = {
        "torch",
        "jax",
        "pandas",
        "polars",
        "pyarrow",
        "matplotlib",
        "click",
        "rich",
        "redis",
        "dask",
        "sklearn",
    }
    assert not set(python(code, tmp_path).split()) & {*optional, "prometheus_client"}
