import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command, cwd, **environment):
    """What the command printed. It must succeed."""
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr[-5000:]
    return done.stdout


def python(code, cwd=ROOT, **environment):
    return run(sys.executable, "-c", code, cwd=cwd, **environment)
