"""Per-step and per-epoch metrics under Lightning, pooled over the ranks and kept in the checkpoint.

python examples/train_lightning.py --checkpoint run.ckpt --epochs 2 --devices 2
python examples/train_lightning.py --checkpoint run.ckpt --epochs 3   # goes on, on any number of ranks
"""

import argparse
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

import streammetrics as sm
from streammetrics.torch import all_reduce

CLASSES, FEATURES, ROWS = 10, 32, 5120


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = torch.nn.Linear(FEATURES, CLASSES)
        # These are not modules: they stay on the host, and Lightning neither resets nor saves them.
        self.metrics = {"epoch": sm.Multiclass(CLASSES, input="logits", top_k=3), "run_loss": sm.Summary()}

    def training_step(self, batch, index):
        features, targets = batch
        logits = self.model(features)
        loss = torch.nn.functional.cross_entropy(logits, targets)
        self.metrics["epoch"].update(targets, logits)
        self.metrics["run_loss"].update(loss, sample_weight=len(targets))
        if index % 20 == 0:  # a read waits for the GPU, so not on every step
            self.log("batch_accuracy", self.metrics["epoch"].evaluate(targets, logits)["accuracy"])
        return loss

    def on_train_epoch_end(self):
        result, run_loss = (all_reduce(metric).compute() for metric in self.metrics.values())
        self.metrics["epoch"].reset()
        self.log_dict(dict(result))  # every rank has the same values, so there is nothing left to sync
        self.print(
            f"epoch {self.current_epoch + 1}: {result.count} rows, accuracy {result['accuracy']:.3f}; "
            f"mean loss {run_loss['mean']:.3f} over {run_loss.weight:.0f} rows so far"
        )

    def on_save_checkpoint(self, checkpoint):  # runs on every rank
        checkpoint["metrics"] = {name: all_reduce(metric).state_dict() for name, metric in self.metrics.items()}

    def on_load_checkpoint(self, checkpoint):
        if self.global_rank == 0:  # the pooled rows go to one rank, or each would count them again
            for name, metric in self.metrics.items():
                metric.load_state_dict(checkpoint["metrics"][name])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.02)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checkpoint", type=Path, help="resume from this file if it exists, and save to it")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--devices", type=int, default=1, help="the number of GPUs, or of processes without any")
    options = parser.parse_args()

    torch.manual_seed(0)
    features = torch.randn(ROWS, FEATURES)
    targets = (features @ torch.randn(FEATURES, CLASSES)).argmax(-1)
    trainer = lightning.Trainer(
        max_epochs=options.epochs,
        devices=options.devices,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    resume = options.checkpoint if options.checkpoint and options.checkpoint.exists() else None
    trainer.fit(Classifier(), DataLoader(TensorDataset(features, targets), batch_size=128), ckpt_path=resume)
    if options.checkpoint:
        trainer.save_checkpoint(options.checkpoint)


if __name__ == "__main__":
    main()
