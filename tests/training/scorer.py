"""A LightningModule that passes its features on as probabilities, so that every figure is known beforehand."""

import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

import streammetrics as sm
from streammetrics.lightning import Metrics

QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def rows(count, seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 2, count)
    return truth, np.clip(rng.normal(0.4 + 0.2 * truth, 0.2), 0, 1)


def loader(truth, scores, batch=16):
    return DataLoader(TensorDataset(torch.tensor(truth), torch.tensor(scores)), batch)


def rows_counted(r):
    return r.count


class Scorer(lightning.LightningModule):
    def __init__(self, **logging):
        super().__init__()
        self.weight, self.logging = torch.nn.Parameter(torch.zeros(())), logging or {"on_step": True, "on_epoch": True}
        template = sm.Binary("probabilities", metrics=["f1", "f0.5", "roc_auc", sm.Derived("rows", rows_counted)])
        self.fit, self.val = Metrics(template, prefix="train_"), Metrics(template, prefix="val_")

    def training_step(self, batch, index):
        self.fit.update(batch[0], batch[1] + 0 * self.weight)
        self.log_dict(self.fit, **self.logging)
        return self.weight**2

    def validation_step(self, batch, index, dataloader_idx=0):
        self.val.update(*batch)
        self.log_dict(self.val)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Recorder(lightning.pytorch.loggers.logger.DummyLogger):
    """Each key's logged values, in order."""

    def __init__(self):
        super().__init__()
        self.values = {}

    def log_metrics(self, metrics, step=None):
        for key, value in metrics.items():
            self.values.setdefault(key, []).append(value)


def fitted(module, training, validation, ckpt_path=None, **options):
    """What was logged."""
    defaults = QUIET | {"logger": Recorder(), "max_epochs": 2, "log_every_n_steps": 1, "enable_checkpointing": False}
    trainer = lightning.Trainer(**defaults | options)
    trainer.fit(module, training, validation, ckpt_path=ckpt_path)
    return trainer.logger.values
