"""What the command-line tests share."""

import contextlib
import json
import queue
import shlex
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "streammetrics"]
#: Only a hang takes this long. It allows for compiling kernels on a busy machine.
PATIENCE = 20

LABELS = "--task binary --true label --pred guess"
SCORES = "--task binary --true label --pred score --input probabilities"
REGRESSION = "--task regression --true y --pred p"


def arguments(*parts):
    """Text is split as a shell would split it, and paths are kept whole."""
    return [word for part in parts for word in (shlex.split(part) if isinstance(part, str) else [str(part)])]


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def append(name, content):
    with open(name, "ab") as file:
        file.write(content.encode() if isinstance(content, str) else content)


def scored_log(rows=600, seed=0):
    random = np.random.default_rng(seed)
    score = random.beta(2, 2, rows).round(4)
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2024-03-01") + pd.to_timedelta(np.sort(random.integers(0, 6 * 3600, rows)), "s"),
            "region": random.choice(["eu", "us", "NA"], rows),
            "label": (random.random(rows) < score).astype(int),
            "score": score,
            "guess": (score >= 0.5).astype(int),
            "weight": random.uniform(0.5, 2, rows).round(3),
        }
    )


def count_is(count):
    return lambda line: line["count"] == count


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def changes_in(lines):
    return [(alert["rule"], alert["group"], alert["state"]) for line in lines for alert in line["alerts"]]


class Process:
    """A running command whose lines of JSON can be waited for."""

    def __init__(self, popen):
        self.popen, self._lines = popen, queue.Queue()
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        for line in self.popen.stdout:
            self._lines.put(line)
        self._lines.put(None)

    def output(self):
        """All that is left, once it has ended."""
        return b"".join(iter(lambda: self._lines.get(timeout=PATIENCE), None)).decode()

    def wait_for(self, test):
        while (line := self._lines.get(timeout=PATIENCE)) is not None:
            if test(report := json.loads(line)):
                return report
        raise AssertionError(f"it ended first: {self.popen.stderr.read()}")


@contextlib.contextmanager
def running(*parts):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *arguments(*parts)], bufsize=0, **pipes) as popen:
        process = Process(popen)
        try:
            yield process
        finally:
            popen.kill()
            process.reader.join()
