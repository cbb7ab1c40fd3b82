import contextlib
import json
import time
from typing import NamedTuple

import pytest

from streammetrics._cli import options
from tests.cli.support import PATIENCE, arguments


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def json(self):
        assert self.status in (0, 1), self.err
        (line,) = self.lines
        return line

    @property
    def error(self):
        assert (self.status, "Traceback" in self.err) == (2, False), self.err
        return self.err


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cli(capsys):
    """Run a command line in this process."""

    def run(*parts):
        with pytest.raises(SystemExit) as stop:
            options.streammetrics.main(arguments(*parts), "streammetrics")
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def watch(cli, capsys, monkeypatch):
    """Run `watch --json` in this process, beside a script.

    The script is a generator that changes files and yields what to wait for: a test of the latest
    line of output. When it ends, the command is stopped as by a signal.
    """

    def run(script, *parts):
        out, err, deadline = "", "", time.monotonic() + PATIENCE
        awaited = next(script)

        def stopped():
            nonlocal out, err, awaited
            captured = capsys.readouterr()
            out, err = out + captured.out, err + captured.err
            if awaited and out and awaited(json.loads(out.splitlines()[-1])):
                awaited = next(script, None)
            assert time.monotonic() < deadline, f"still waiting after:\n{out[-600:]}{err}"
            return awaited is None

        monkeypatch.setattr(options, "_stop_on_signals", lambda: contextlib.nullcontext(stopped))
        last = cli("watch", *parts, "--json")
        assert "Traceback" not in last.err, last.err
        return Outcome(last.status, out + last.out, err + last.err)

    return run
