"""Metrics over Parquet files on a local Dask cluster, overall and by region.

python examples/evaluate_dask.py             # on made-up predictions
python examples/evaluate_dask.py FOLDER      # on files with the columns label, score and region
"""

import argparse
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import streammetrics as sm
from streammetrics.dask import accumulate


def write_predictions(folder):
    rng, rows = np.random.default_rng(0), 50_000
    for number in range(8):
        label, region = rng.integers(0, 2, rows), rng.choice(["east", "north", "west"], rows)
        skill = np.where(region == "west", 0.5, 2.0)  # the model does badly in one region
        score = 1 / (1 + np.exp(-rng.normal(skill * (label - 0.5), 1)))
        table = pd.DataFrame({"label": label, "score": score, "region": region})
        table.to_parquet(Path(folder) / f"part-{number}.parquet")


def evaluate(folder):
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        frame = dd.read_parquet(folder)
        metrics = accumulate(sm.Binary("probabilities"), frame, y_true="label", y_pred="score", group="region")
    for name, result in {"all": metrics.compute(), **metrics.compute_groups()}.items():
        print(f"{name}: {result.count} rows, roc_auc {result['roc_auc']:.3f}, f1 {result['f1']:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?")
    if folder := parser.parse_args().folder:
        evaluate(folder)
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_predictions(folder)
            evaluate(folder)


if __name__ == "__main__":
    main()
