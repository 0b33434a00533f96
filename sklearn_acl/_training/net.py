"""The private skorch net. skorch owns the epochs, optimiser, schedule and history."""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from torch import Tensor

from .._progress import Progress, progress_bar
from .backbone import Backbone
from .muon import Muon
from .objective import Objective
from .recipe import Recipe
from .schedule import one_cycle, progress_at

_SOLVERS = {"muon": Muon, "adam": partial(torch.optim.Adam, fused=True)}


class RowBatches:
    """Shuffled row numbers. It is a class because skorch builds it once per fit."""

    def __init__(
        self, dataset: Any, batch_size: int, n_batches: int, generator: torch.Generator
    ) -> None:
        self.n_rows, self.n_batches, self.generator = len(dataset), n_batches, generator

    def __len__(self) -> int:
        return self.n_batches

    def __iter__(self) -> Iterator[Tensor]:
        order = torch.randperm(self.n_rows, generator=self.generator)
        return iter(order.tensor_split(self.n_batches))


class ContrastiveNet(NeuralNet):
    """Its batches are row numbers, and its criterion is the whole `Objective`."""

    def train_step_single(self, batch: Tensor, **fit_params: Any) -> dict[str, Any]:
        loss = self.criterion_(self.module_, batch)
        if not loss.isfinite():
            raise ValueError(
                f"Training diverged in epoch {len(self.history)}: the loss is "
                f"{loss.item()}. Lower learning_rate or, with standardize=False, "
                "scale X."
            )
        loss.backward()
        return {"loss": loss, "y_pred": None}

    def fit_loop(self, *args: Any, **kwargs: Any) -> "ContrastiveNet":
        """skorch swallows Ctrl-C, and a search would then score a half-trained net."""
        try:
            return super().fit_loop(*args, **kwargs)
        except KeyboardInterrupt:
            # EarlyStopping ends a fit by raising the same exception.
            self.interrupted_ = not any(
                isinstance(callback, EarlyStopping)
                and callback.misses_ >= callback.patience
                for _, callback in self.callbacks_
            )
            raise


class ShowUpdates(Callback):
    """One bar for the whole fit; skorch's own would start afresh in each epoch."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress

    def on_batch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        loss = net.history[-1]["batches"][-1]["train_loss"]
        self.progress.advance(note=f"epoch {len(net.history)}, loss {loss:.4f}")


def _rate(update: int, n_updates: int) -> float:
    return one_cycle(progress_at(update, n_updates))


def optimize(
    backbone: Backbone, objective: Objective, recipe: Recipe, generator: torch.Generator
) -> list[float]:
    """Train the backbone in place, and return the mean loss of each epoch."""
    n_rows = objective.inputs.n_rows
    n_batches = recipe.n_batches(n_rows)
    callbacks = list(deepcopy(recipe.callbacks or []))
    if recipe.schedule == "one_cycle":
        rate = partial(_rate, n_updates=objective.n_updates)
        scheduler = LRScheduler(
            "LambdaLR", step_every="batch", event_name=None, lr_lambda=rate
        )
        callbacks.append(("one_cycle", scheduler))
    with progress_bar("Training", objective.n_updates, recipe.verbose) as progress:
        net = ContrastiveNet(
            backbone,
            criterion=objective,
            optimizer=_SOLVERS[recipe.solver],
            lr=recipe.learning_rate,
            max_epochs=recipe.max_iter,
            iterator_train=RowBatches,
            iterator_train__n_batches=n_batches,
            iterator_train__generator=generator,
            train_split=None,
            callbacks=[*callbacks, ShowUpdates(progress)],
            device=recipe.device,
            verbose=0,
        ).fit(np.arange(n_rows))
    if getattr(net, "interrupted_", False):
        raise KeyboardInterrupt
    return net.history[:, "train_loss"]
