"""Updates from torch tensors, beside torcheval on the CPU and torchmetrics on a GPU."""

import pytest

import streammetrics as sm

torch = pytest.importorskip("torch")
torcheval = pytest.importorskip("torcheval.metrics")
torchmetrics = pytest.importorskip("torchmetrics")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
UNCHECKED = {"validate_args": False}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def labels(classes, *shape, device="cpu"):
    return torch.randint(0, classes, shape, device=device)


CPU_CASES = {
    "Binary()": lambda: (
        sm.Binary(), labels(2, 256), labels(2, 256), [torcheval.BinaryConfusionMatrix(), torcheval.BinaryF1Score()]
    ),
    "Regression()": lambda: (sm.Regression(), torch.randn(256), torch.randn(256), [torcheval.R2Score()]),
    "Multiclass(10)": lambda: (
        sm.Multiclass(10), labels(10, 256), labels(10, 256),
        [torcheval.MulticlassConfusionMatrix(10), torcheval.MulticlassF1Score(num_classes=10, average="macro")],
    ),
    'Multiclass(10, input="logits", metrics="accuracy")': lambda: (
        sm.Multiclass(10, input="logits", metrics="accuracy"), labels(10, 256), torch.randn(256, 10),
        [torcheval.MulticlassAccuracy()],
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CPU_CASES)
def test_cpu_tensors(compare, case):
    ours, truth, prediction, peers = CPU_CASES[case]()
    compare(
        f"`{case}`, CPU tensors of 256 rows",
        lambda: ours.update(truth, prediction),
        {"torcheval": [lambda peer=peer: peer.update(prediction, truth) for peer in peers]},
    )


def compare_on_gpu(compare, work, steps, ours, truth, prediction, peers):
    """Each side runs `steps` updates and waits until they are finished, on the GPU and on the host."""
    peers = [peer.cuda() for peer in peers]

    def our_steps():
        for _ in range(steps):
            ours.update(truth, prediction)
        ours.compute()

    def their_steps():
        for _ in range(steps):
            for peer in peers:
                if isinstance(peer, torchmetrics.text.Perplexity):  # it needs an axis of sequences
                    peer.update(prediction[None], truth[None])
                else:
                    peer.update(prediction, truth)
        torch.cuda.synchronize()

    name = f"{work}, {steps} updates on {torch.cuda.get_device_name()}"
    compare(name, our_steps, {"torchmetrics": their_steps})


@needs_gpu
def test_gpu_labels(compare):
    truth, prediction = labels(2, 2, 256, device="cuda")
    peer = torchmetrics.classification.BinaryStatScores(**UNCHECKED)
    compare_on_gpu(compare, "256 labels", 200, sm.Binary(), truth, prediction, [peer])


@needs_gpu
def test_gpu_masks(compare):
    truth, prediction = labels(20, 2, 16, 1024, 1024, device="cuda")
    peer = torchmetrics.classification.MulticlassConfusionMatrix(20, **UNCHECKED)
    compare_on_gpu(compare, "16 million pixels of 20 classes", 10, sm.Multiclass(20), truth, prediction, [peer])


@needs_gpu
def test_gpu_language_model(compare):
    classes = 50_257
    truth, logits = labels(classes, 8192, device="cuda"), torch.randn(8192, classes, device="cuda").bfloat16()
    ours = sm.Multiclass(classes, input="logits", top_k=5, metrics=["accuracy", "top_5_accuracy", "perplexity"])
    accuracy = torchmetrics.classification.MulticlassAccuracy
    peers = [accuracy(classes, top_k=k, average="micro", **UNCHECKED) for k in (1, 5)]
    peers.append(torchmetrics.text.Perplexity())
    compare_on_gpu(compare, "8,192 x 50,257 bfloat16 logits", 5, ours, truth, logits, peers)
