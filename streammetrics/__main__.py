"""The `streammetrics` command."""

import importlib.util
import io
import sys

from streammetrics._extras import require

_NEEDED = ("click", "rich", "polars")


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

    from streammetrics._cli.options import streammetrics

    streammetrics(prog_name="streammetrics")


if __name__ == "__main__":
    main()
