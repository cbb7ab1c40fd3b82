"""Metrics that a LightningModule only has to update and log."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from streammetrics._declarations.catalogue import why_absent
from streammetrics._errors import InputError, brief
from streammetrics._extras import require
from streammetrics._results.result import Result
from streammetrics._tasks.accumulator import Accumulator
from streammetrics._tasks.interface import blank_like, check_mergeable, task_of

if TYPE_CHECKING:
    import torch
    import torchmetrics
else:
    torch, torchmetrics = require("torch", "lightning"), require("torchmetrics", "lightning")

from streammetrics.torch import all_reduce

__all__ = ["Metrics"]

#: A batch of more values than this is not kept in case its own figures are wanted, since that would crowd a GPU.
_MOST_KEPT_VALUES = 1 << 22


class _Figures:
    """What the keys of one `Metrics` share: the rows of the epoch, and the figures of it and of the last step."""

    def __init__(self, accumulator: Accumulator, **naming: Any) -> None:
        self.accumulator, self.naming = accumulator, naming
        self._forget()

    def _forget(self) -> None:
        #: The last batch's arguments until its figures are wanted, and then those.
        self._batch: tuple[Any, Any] | None = None
        self._step: dict[str, float] | None = None
        #: The result and figures of an epoch that Lightning has read.
        self.closed: tuple[Result, dict[str, float]] | None = None
        self.has_step = False

    def add(self, inputs: tuple[Any, ...], keywords: dict[str, Any], keep: bool) -> None:
        self.accumulator.update(*inputs, **keywords)
        self._forget()
        self.has_step = True
        if keep:
            used = {name: _detached(value) for name, value in keywords.items() if name not in ("group", "time")}
            self._batch = list(map(_detached, inputs)), used

    def step(self) -> dict[str, float]:
        if self._step is None:
            if self._batch is None:
                raise InputError(
                    f"update() does not keep a batch of over {_MOST_KEPT_VALUES:,} values for a step's figures. Call "
                    "the Metrics itself, as in self.metrics(y_true, y_pred), or log with on_step=False, on_epoch=True"
                )
            inputs, keywords = self._batch
            self._step, self._batch = self.accumulator.evaluate(*inputs, **keywords).flat(**self.naming), None
        return self._step

    def close(self) -> dict[str, float]:
        """Lightning reads after each data loader but resets only after the last, so the read must start afresh."""
        if self.closed is None:
            result = all_reduce(self.accumulator, reset=True).compute()
            self.closed = result, result.flat(**self.naming)
        return self.closed[1]

    def reset(self) -> None:
        self.accumulator.reset()
        self._forget()


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) else value


def _tensor(value: float) -> torch.Tensor:
    return torch.tensor(value, dtype=torch.float64, device="cpu")


class _StepFigure(torch.Tensor):
    """Lightning takes a step's figure at every step, logged or not. This one is worked out only if it is used."""

    figures: _Figures
    key: str

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.to:  # which Lightning does to all that it holds
            return args[0]
        known = (_tensor(each.figures.step()[each.key]) if type(each) is cls else each for each in args)
        return function(*known, **(kwargs or {}))


class _Logged(torchmetrics.Metric):
    """One key, as the only kind of object that Lightning reads and resets by itself."""

    def __init__(self, figures: _Figures, key: str) -> None:
        super().__init__(sync_on_compute=False, compute_with_cache=False)
        self._figures, self._key = figures, key

    def update(self, *inputs: Any, **keywords: Any) -> None:
        raise InputError(f"{self._key!r} is only for logging. Update the Metrics that it belongs to")

    def compute(self) -> torch.Tensor:
        return _tensor(self._figures.close()[self._key])

    def reset(self) -> None:
        self._figures.reset()

    @property
    def update_called(self) -> bool:
        return True

    @property
    def _forward_cache(self) -> Any:
        if not self._figures.has_step:
            return None
        figure = _tensor(math.nan).as_subclass(_StepFigure)
        figure.figures, figure.key = self._figures, self._key
        return figure

    @_forward_cache.setter
    def _forward_cache(self, value: Any) -> None:
        """torchmetrics clears it."""

    def _apply(self, *arguments: Any, **keywords: Any) -> Self:
        """It has no tensor to move or to cast."""
        return self


class Metrics(torch.nn.Module):
    """An accumulator for a LightningModule: `update` it in a step, and pass it to `self.log_dict`.

    Lightning then gets the figures of each epoch and data loader, pooled over the ranks in one exchange, and resets
    them. With `on_step=True` it also gets those of this rank's last batch. Make one for each stage.

    Args:
        template: An accumulator with the settings to use. It is left as it is, and any rows in it are not used.
        prefix, per_class, names: How the figures are named, as in `Result.flat`.
    """

    def __init__(self, template: Accumulator, prefix: str = "", *, per_class: bool = False, names: Any = None) -> None:
        super().__init__()
        if not isinstance(template, Accumulator) or not isinstance(empty := blank_like(template).compute(), Result):
            raise InputError(f"template must be one model's accumulator, such as sm.Binary(), not {brief(template)}")
        check_mergeable(template)
        if per_class and task_of(template).learns_labels:
            raise InputError("per_class needs the classes in advance. Pass labels= to the accumulator")
        self._figures = _Figures(blank_like(template), prefix=prefix, per_class=per_class, names=names)
        self._keys = list(empty.flat(**self._figures.naming))
        # Lightning logs only the metrics that it finds among the module's children, whose names cannot hold a dot.
        self._logged = torch.nn.ModuleList(_Logged(self._figures, key) for key in self._keys)

    @torch.compiler.disable
    def update(self, *inputs: Any, **keywords: Any) -> None:
        """Add a batch, with the arguments of the template's `update`: the truth comes first."""
        size = sum(math.prod(getattr(value, "shape", ())) for value in (*inputs, *keywords.values()))
        self._figures.add(inputs, keywords, keep=size <= _MOST_KEPT_VALUES)

    @torch.compiler.disable
    def forward(self, *inputs: Any, **keywords: Any) -> dict[str, float]:
        """`update`, and return the figures of this batch alone. It waits for a GPU."""
        self._figures.add(inputs, keywords, keep=True)
        return dict(self._figures.step())

    @torch.compiler.disable
    def result(self) -> Result:
        """Of the epoch so far, such as for a confusion matrix in `on_validation_epoch_end`. Every rank must call it."""
        figures = self._figures
        return all_reduce(figures.accumulator).compute() if figures.closed is None else figures.closed[0]

    def compute(self) -> dict[str, float]:
        """`result`, with the keys that are logged."""
        return self.result().flat(**self._figures.naming)

    def reset(self) -> None:
        """Forget the rows. Lightning does this for a `Metrics` that is logged."""
        self._figures.reset()

    def keys(self) -> list[str]:
        return list(self._keys)

    @torch.compiler.disable
    def items(self) -> list[tuple[str, Any]]:
        """What `log_dict` logs."""
        return list(zip(self._keys, self._logged, strict=True))

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __getitem__(self, key: str) -> Any:
        """One metric for `self.log`, by its key with or without the prefix."""
        for name in (key, f"{self._figures.naming['prefix']}{key}"):
            if name in self._keys:
                return self._logged[self._keys.index(name)]
        raise KeyError(why_absent(task_of(self._figures.accumulator), key))

    def __repr__(self) -> str:
        return f"Metrics({blank_like(self._figures.accumulator)!r}, prefix={self._figures.naming['prefix']!r})"
