"""A plain PyTorch loop with per-step and per-epoch metrics, and a checkpoint that resumes mid-epoch.

python examples/train_torch.py --checkpoint run.pt --stop-after 50   # as if interrupted
python examples/train_torch.py --checkpoint run.pt                   # goes on from there
"""

import argparse
from pathlib import Path

import torch

import streammetrics as sm

CLASSES, FEATURES, BATCH, STEPS_PER_EPOCH, EPOCHS = 10, 32, 128, 40, 3


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checkpoint", type=Path, help="resume from this file if it exists, and save to it")
    parser.add_argument("--stop-after", type=int, default=EPOCHS * STEPS_PER_EPOCH, help="the last step to run")
    options = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    features = torch.randn(STEPS_PER_EPOCH, BATCH, FEATURES).to(device)
    targets = (features @ torch.randn(FEATURES, CLASSES).to(device)).argmax(-1)
    model = torch.nn.Linear(FEATURES, CLASSES).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

    epoch_metrics = sm.Multiclass(CLASSES, input="logits", top_k=3)
    recent_loss = sm.Summary(window=sm.RowWindow(20))

    # Accumulators have state_dict and load_state_dict, so they are saved like the rest.
    parts = {"model": model, "optimizer": optimizer, "epoch_metrics": epoch_metrics, "recent_loss": recent_loss}
    step = 0
    if options.checkpoint and options.checkpoint.exists():
        saved = torch.load(options.checkpoint, weights_only=True)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    while step < options.stop_after:
        x, y = features[step % STEPS_PER_EPOCH], targets[step % STEPS_PER_EPOCH]
        logits = model(x)
        loss = torch.nn.functional.cross_entropy(logits, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1

        epoch_metrics.update(y, logits)  # no detach(), cpu() or item(), and no waiting for a GPU
        recent_loss.update(loss)

        if step % 20 == 0:  # a read does wait for the GPU, so not on every step
            accuracy = epoch_metrics.evaluate(y, logits)["accuracy"]
            print(f"step {step}: batch accuracy {accuracy:.3f}, recent loss {recent_loss.compute()['mean']:.3f}")
        if step % STEPS_PER_EPOCH == 0:
            result = epoch_metrics.compute(reset=True)
            values = ", ".join(f"{name} {result[name]:.3f}" for name in ("accuracy", "top_3_accuracy", "log_loss"))
            print(f"epoch {step // STEPS_PER_EPOCH}: {result.count} rows, {values}")

    if options.checkpoint:
        torch.save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, options.checkpoint)


if __name__ == "__main__":
    main()
