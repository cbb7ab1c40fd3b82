"""The examples, run as a user would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def run(name, *arguments, folder):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_torch_loop_resumes_as_if_never_interrupted(tmp_path):
    pytest.importorskip("torch")
    whole = run("train_torch.py", folder=tmp_path)
    start = run("train_torch.py", "--checkpoint", "run.pt", "--stop-after", "50", folder=tmp_path)
    rest = run("train_torch.py", "--checkpoint", "run.pt", folder=tmp_path)
    assert start + rest == whole
    assert "epoch 2: 5120 rows" in rest
    assert float(re.findall(r"rows, accuracy ([\d.]+)", whole)[-1]) > 0.8


def test_lightning_resumes_and_counts_every_row_once(tmp_path):
    pytest.importorskip("lightning")
    output = "".join(
        run("train_lightning.py", "--checkpoint", "run.ckpt", "--epochs", epochs, folder=tmp_path) for epochs in "12"
    )
    counts = re.findall(r"epoch (\d): (\d+) rows.* over (\d+) rows", output)
    assert counts == [("1", "5120", "5120"), ("2", "5120", "10240")]


def test_parquet_on_dask(tmp_path):
    for module in ("distributed", "dask.dataframe"):
        pytest.importorskip(module)
    found = re.findall(r"(\w+): (\d+) rows, roc_auc ([\d.]+)", run("evaluate_dask.py", folder=tmp_path))
    assert found[0][:2] == ("all", "400000")
    # Unit normals d apart have an AUC of Φ(d / √2).
    expected = {"east": 0.921, "north": 0.921, "west": 0.638}
    assert {name: float(auc) for name, _, auc in found[1:]} == pytest.approx(expected, abs=0.006)
