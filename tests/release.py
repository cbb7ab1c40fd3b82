"""Release 1.0.0 from the repository's history, to run beside today's code in another process."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
_COMMIT = "4d236cd"


def release_environment(cache):
    """The environment in which Python imports the release. It is kept in pytest's cache, with its compiled kernels."""
    folder = cache.mkdir(f"release-{_COMMIT}")
    if not (folder / "complete").exists():
        try:
            command = ["git", "archive", _COMMIT, "streammetrics"]
            archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("release 1.0.0 is not in this checkout's history")
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        (folder / "complete").touch()
    return os.environ | {"PYTHONPATH": str(folder)}
