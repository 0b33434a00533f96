"""The private skorch net. skorch owns the epochs, optimiser, callbacks and history."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, EpochTimer, LRScheduler

from .._progress import Progress, progress_bar
from .backbone import Backbone
from .batches import Batch, Batches
from .muon import Muon
from .objective import Objective
from .schedule import one_cycle, progress_at

_SOLVERS = {"muon": Muon, "adam": partial(torch.optim.Adam, fused=True)}


class _DivergedError(Exception):
    """No model of the batch has a finite loss."""


class ContrastiveNet(NeuralNet):
    """It minimises an `Objective`. Callbacks see a batch's row numbers."""

    def __init__(
        self, *args: Any, objective: Objective, progress: Progress, **kwargs: Any
    ) -> None:
        super().__init__(*args, criterion=torch.nn.Identity, **kwargs)
        self.objective, self.progress = objective, progress
        self.curves_: list[np.ndarray] = []  # each epoch's mean loss of each model
        self.interrupted_ = False

    def __getstate__(self) -> dict[str, Any]:
        """A checkpoint must not hold the training rows."""
        return super().__getstate__() | {"objective": None, "progress": None}

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [("epoch_timer", EpochTimer())]

    def initialize_optimizer(self) -> Self:
        self.optimizer_ = self.optimizer(self.module_.groups(), lr=self.lr)
        return self

    def get_iterator(self, dataset: object, training: bool = False) -> Batches:
        return self.objective.batches

    def train_step_single(self, batch: Batch, **fit_params: Any) -> dict[str, Any]:
        losses = self.objective(self.module_, batch)
        total = (
            losses.sum()
        )  # the models share no weight, so each gets its own gradient
        total.backward()
        return {"loss": total.detach(), "losses": losses.detach(), "y_pred": None}

    def run_single_epoch(
        self,
        iterator: Batches | None,
        training: bool,
        prefix: str,
        step_fn: Callable[[Batch], dict[str, Any]],
        **fit_params: Any,
    ) -> None:
        """Read the losses once an epoch. skorch's own loop waits for each of them."""
        if iterator is None:  # there are no validation rows
            return
        losses, recipe = [], iterator.recipe
        for batch in iterator:
            rows = batch.rows[0]
            self.notify("on_batch_begin", batch=rows, training=True)
            step = step_fn(batch)
            self.module_.project()
            losses.append(step.pop("losses"))
            if recipe.callbacks or recipe.verbose:
                loss = losses[-1].mean().item()
                self.history.record_batch("train_loss", loss)
                self.history.record_batch("train_batch_size", len(rows))
                self.progress.advance(
                    note=f"epoch {len(self.history)}, loss {loss:.4f}"
                )
            self.notify("on_batch_end", batch=rows, training=True, **step)
        self.history.record("train_batch_count", len(losses))
        self._record(torch.stack(losses).double().mean(dim=0).cpu().numpy())

    def fit_loop(self, *args: Any, **kwargs: Any) -> Self:
        """skorch swallows Ctrl-C, and a search would then score a half-trained net."""
        try:
            return super().fit_loop(*args, **kwargs)
        except _DivergedError:
            return self
        except KeyboardInterrupt:
            # EarlyStopping ends a fit by raising the same exception.
            self.interrupted_ = not any(
                isinstance(callback, EarlyStopping)
                and callback.misses_ >= callback.patience
                for _, callback in self.callbacks_
            )
            raise

    def _record(self, losses: np.ndarray) -> None:
        """Only a single model has callbacks, so the history is the first one's."""
        lowest = min((epoch[0] for epoch in self.curves_), default=np.inf)
        self.history.record("train_loss", float(losses[0]))
        self.history.record("train_loss_best", bool(losses[0] < lowest))
        self.curves_.append(losses)
        if not np.isfinite(losses).any():
            raise _DivergedError


def _rate(update: int, n_updates: int) -> float:
    return one_cycle(progress_at(update, n_updates))


def optimize(backbone: Backbone, objective: Objective, title: str) -> np.ndarray:
    """Train the backbone in place. Return mean losses, (n_models, n_epochs)."""
    recipe = objective.recipe
    callbacks = deepcopy(recipe.callbacks)
    has_scheduler = any(isinstance(c, LRScheduler) for c in callbacks)
    if recipe.schedule == "one_cycle" and not has_scheduler:
        rate = partial(_rate, n_updates=objective.n_updates)
        callbacks.append(
            LRScheduler("LambdaLR", step_every="batch", event_name=None, lr_lambda=rate)
        )
    with progress_bar(title, objective.n_updates, recipe.verbose) as progress:
        net = ContrastiveNet(
            backbone,
            objective=objective,
            progress=progress,
            optimizer=_SOLVERS[recipe.solver],
            lr=recipe.learning_rate,
            max_epochs=recipe.max_iter,
            train_split=None,
            callbacks=callbacks,
            device=recipe.device,
            verbose=0,
        ).fit(np.arange(objective.batches.rows.n_rows))
    if net.interrupted_:
        raise KeyboardInterrupt
    return np.transpose(net.curves_)
