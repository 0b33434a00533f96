"""The private skorch net. skorch owns the epochs, optimiser, callbacks and history."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, EpochTimer, LRScheduler

from .._progress import Progress, progress_bar
from .backbone import Backbone
from .batches import Batch, Batches
from .column_maps import LearnedMaps
from .muon import Muon
from .objective import Objective
from .schedule import one_cycle, progress_at

_SOLVERS = {"muon": Muon, "adam": partial(torch.optim.Adam, fused=True)}


class ContrastiveNet(NeuralNet):
    """Its criterion is the whole `Objective`. Callbacks see a batch's row numbers."""

    def __init__(self, *args: Any, watched: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.watched = watched  # whether a callback may read each update's loss
        self.lowest_loss = np.inf

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [("epoch_timer", EpochTimer())]

    def train_step_single(self, batch: Batch, **fit_params: Any) -> dict[str, Any]:
        loss = self.criterion_(self.module_, batch)
        loss.backward()
        return {"loss": loss.detach(), "y_pred": None}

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
        losses, front = [], self.module_.front
        for batch in iterator:
            self.notify("on_batch_begin", batch=batch.rows, training=True)
            step = step_fn(batch)
            if isinstance(front, LearnedMaps):
                front.project()
            losses.append(step["loss"])
            if self.watched:
                self.history.record_batch("train_loss", step["loss"].item())
                self.history.record_batch("train_batch_size", len(batch.rows))
            self.notify("on_batch_end", batch=batch.rows, training=True, **step)
        self.history.record("train_batch_count", len(losses))
        self._record_loss(sum(torch.stack(losses).tolist()) / len(losses))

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

    def _record_loss(self, loss: float) -> None:
        if not np.isfinite(loss):
            raise ValueError(
                f"Training diverged in epoch {len(self.history)}: the loss is {loss}. "
                "Lower learning_rate or, with standardize=False, scale X."
            )
        self.history.record("train_loss", loss)
        self.history.record("train_loss_best", loss < self.lowest_loss)
        self.lowest_loss = min(self.lowest_loss, loss)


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
    backbone: Backbone, objective: Objective, batches: Batches, title: str
) -> list[float]:
    """Train the backbone in place, and return the mean loss of each epoch."""
    recipe = batches.recipe
    callbacks = deepcopy(recipe.callbacks)
    has_scheduler = any(isinstance(c, LRScheduler) for c in callbacks)
    if recipe.schedule == "one_cycle" and not has_scheduler:
        rate = partial(_rate, n_updates=objective.n_updates)
        scheduler = LRScheduler(
            "LambdaLR", step_every="batch", event_name=None, lr_lambda=rate
        )
        callbacks.append(("one_cycle", scheduler))
    with progress_bar(title, objective.n_updates, recipe.verbose) as progress:
        net = ContrastiveNet(
            backbone,
            watched=bool(recipe.callbacks or recipe.verbose),
            criterion=objective,
            optimizer=_SOLVERS[recipe.solver],
            optimizer__param_groups=[("front.slopes", {"elementwise": True})],
            lr=recipe.learning_rate,
            max_epochs=recipe.max_iter,
            iterator_train=lambda *_, **__: batches,
            train_split=None,
            callbacks=callbacks + [ShowUpdates(progress)] * bool(recipe.verbose),
            device=recipe.device,
            verbose=0,
        ).fit(np.arange(batches.inputs.n_rows))
    if getattr(net, "interrupted_", False):
        raise KeyboardInterrupt
    return net.history[:, "train_loss"]
