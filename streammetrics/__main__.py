"""The `streammetrics` command."""

import atexit
import gc
import importlib.util
import io
import sys

from streammetrics._extras import require

_NEEDED = ("click", "rich", "polars", "jinja2", "matplotlib")


def main() -> None:
    try:
        for module in _NEEDED:
            if importlib.util.find_spec(module) is None:  # looking is far quicker than importing
                require(module, "cli")
    except ImportError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for labels that the terminal has no letters for
    _tune_process()

    from streammetrics._cli.options import streammetrics

    streammetrics(prog_name="streammetrics")


def _tune_process() -> None:
    """Settings for the whole process, which the library itself has no business changing."""
    # numba and polars make many long-lived objects, which the collector would walk again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Once glibc has freed this much at a stroke, it reuses each block's memory instead of mapping it afresh.
    bytes(30 << 20)
    # numba loads this, where it is installed, only to look for BLAS. No kernel uses that.
    sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
