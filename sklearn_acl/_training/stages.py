"""The stages that train one batch of models."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._devices import plain_autograd
from .._translate.embedding import Embedding, Layer
from .backbone import Backbone
from .batches import Batches
from .block_loss import BlockLoss
from .column_maps import LearnedMaps
from .job import Job
from .knots import place_knots
from .net import optimize
from .objective import Objective
from .pair_loss import PairLoss
from .positives import make_positives, nearest_others
from .probe import FrozenEmbedding
from .readout_penalty import ReadoutPenalty, needs_penalty
from .recipe import Recipe
from .sampling import ClassSampler, Shuffler
from .targets import class_targets
from .user_module import UserModule, seeded

_ROWS_PER_MEAN = 256
# The most that the teacher contributes to a labelled row's target, on a noisy table.
_TEACHER_SHARE = 0.9


class Outcome(NamedTuple):
    """One model after its last update, before any check or readout."""

    embedding: Embedding
    loss_curve: np.ndarray
    rule: Layer | None  # from the embedding to logits


class Stages:
    """Trains jobs that `batch_jobs` has put together.

    Parameters
    ----------
    shared : dict
        Work that is kept for other batches on the same rows.
    """

    def __init__(self, jobs: Sequence[Job], shared: dict[Hashable, Any]) -> None:
        self.jobs, self.shared = jobs, shared
        self.recipe, self.labels = jobs[0].recipe, jobs[0].labels
        self.generators = [torch.Generator().manual_seed(job.seed) for job in jobs]

    def run(self) -> list[Outcome]:
        recipe = self.recipe
        with (
            plain_autograd(recipe.device),
            seeded(self.jobs[0].seed, recipe.device)
            if recipe.has_module
            else nullcontext(),
        ):
            backbone = self._backbone()
            rules: Sequence[Layer | None] = [None] * len(self.jobs)
            if recipe.contrasts_classes:
                rules, curves = self._fit_classes(recipe, backbone, "Training")
            else:
                curves = self._fit_pairs(backbone)
            with np.errstate(invalid="ignore"):  # a model may have diverged
                embeddings = [self._export(backbone, i) for i in range(len(self.jobs))]
                if recipe.reads_out and not recipe.contrasts_classes:
                    rules = self._fit_probe(backbone, embeddings)
        return list(map(Outcome, embeddings, curves, rules))

    def _each(self, work: Callable[[Job], Any], *, reads_budget: bool = False) -> list:
        """Do some work for each job, but once for each seed and standardisation."""
        results = []
        for job in self.jobs:
            rows = job.rows if reads_budget else job.rows.scale.tobytes()
            if (key := (work, job.seed, rows)) not in self.shared:
                self.shared[key] = work(job)
            results.append(self.shared[key])
        return results

    @cached_property
    def _targets(self) -> list[np.ndarray]:
        return self._each(_teach)

    def _backbone(self) -> Backbone:
        recipe, rows, maps = self.recipe, self.jobs[0].rows, None
        if recipe.has_module:
            module = UserModule(recipe, rows.clean(np.arange(2)))
            return Backbone(recipe, (), self.generators, module)
        if recipe.column_maps:
            initial = self._each(place_knots, reads_budget=True)
            if any(len(centres) for _, centres in initial):
                maps = LearnedMaps(initial, rows.n_features, recipe.device)
        widths = rows.n_features, *recipe.hidden_widths, recipe.width
        return Backbone(recipe, widths, self.generators, maps)

    def _fit_classes(
        self, recipe: Recipe, backbone: Backbone, title: str
    ) -> tuple[list[Layer], np.ndarray]:
        """Minimise the block loss. Return the maps to logits, and the loss curves."""
        samplers = [
            ClassSampler(
                job.anchor_labels, targets, recipe.balance, job.seed, job.rows.n_rows
            )
            for job, targets in zip(self.jobs, self._targets, strict=True)
        ]
        priors = np.stack([sampler.priors for sampler in samplers])
        drawn = np.stack([sampler.drawn_priors for sampler in samplers])
        loss = BlockLoss(recipe, drawn, self._class_means(backbone), self.generators[0])
        # A callback that restores earlier weights must restore their keys too.
        backbone.register_buffer("class_means", loss.means)
        penalty = None
        if needs_penalty(self.recipe, self.labels):
            penalty = ReadoutPenalty(self.jobs, loss, priors)
        batches = Batches(recipe, self.jobs, samplers)
        objective = self._objective(batches, loss, penalty)
        curves = optimize(backbone, objective, title)
        # The table's own priors undo the oversampling of rare classes.
        keys = loss.keys().cpu().double().numpy()
        return list(zip(keys, np.log(priors), strict=True)), curves

    def _fit_pairs(self, backbone: Backbone) -> np.ndarray:
        """Minimise a pairwise loss, and return the loss curves."""
        recipe, codes, samplers, positives = self.recipe, self.labels.codes, [], []
        for i, job in enumerate(self.jobs):
            classes = nearest = None
            if recipe.positives == "labels":
                targets = self._targets[i]
                guesses = targets * targets.mean(axis=0) ** -recipe.balance
                classes = np.where(codes < 0, guesses.argmax(axis=1), codes)
            elif recipe.positives == "neighbors":
                nearest = self._each(nearest_others)[i]
            samplers.append(Shuffler(self.labels, classes, self.generators[i]))
            positives.append(make_positives(job, classes, nearest))
        batches = Batches(recipe, self.jobs, samplers, positives)
        objective = self._objective(batches, PairLoss(recipe, self.generators[0]))
        return optimize(backbone, objective, "Training")

    def _fit_probe(self, backbone: Backbone, trained: list[Embedding]) -> list[Layer]:
        """Fit linear maps from the embeddings to logits, on attacked rows."""
        rows = self.jobs[0].rows
        recipe = self.recipe.for_probe(rows.adversary)
        embedded = (embedding(rows.features) for embedding in trained)
        frozen = FrozenEmbedding(backbone, embedded, recipe.device)
        probe = Backbone(recipe, (frozen.width, recipe.width), self.generators, frozen)
        rules = []
        for i, rule in enumerate(
            self._fit_classes(recipe, probe, "Fitting the readout")[0]
        ):
            (keys, offsets), (weight, bias) = (
                rule,
                frozen.fold_into(probe.to_numpy(i)[0], i),
            )
            rules.append((keys @ weight, keys @ bias + offsets))
        return rules

    def _objective(
        self,
        batches: Batches,
        loss: BlockLoss | PairLoss,
        penalty: ReadoutPenalty | None = None,
    ) -> Objective:
        is_probe = batches.recipe is not self.recipe
        lambdas = [0 if is_probe else job.recipe.l1_lambda for job in self.jobs]
        return Objective(batches, loss, lambdas, self.generators[0], penalty)

    @torch.no_grad()
    def _class_means(self, backbone: Backbone) -> Tensor:
        """Return the untrained class means, of shape (n_models, n_classes, width)."""

        def stacked(arrays: Sequence[np.ndarray]) -> Tensor:
            array = np.stack(arrays).astype(np.float32)
            return torch.as_tensor(array, device=self.recipe.device)

        means = []
        for label in range(self.recipe.n_classes):
            features, shares = [], []
            for job, targets in zip(self.jobs, self._targets, strict=True):
                rows = np.argsort(-targets[:, label], kind="stable")[:_ROWS_PER_MEAN]
                features.append(job.rows.clean(rows))
                shares.append(targets[rows, label] / targets[rows, label].sum())
            with backbone.evaluating():
                means.append(stacked(shares)[:, None] @ backbone(stacked(features)))
        return torch.cat(means, dim=1)

    def _export(self, backbone: Backbone, model: int) -> Embedding:
        """Return one model as an embedding that reads features in their own units."""
        recipe, rows, front = self.recipe, self.jobs[model].rows, backbone.front
        mean, scale, maps = rows.mean.copy(), rows.scale.copy(), None
        is_linear = recipe.backbone == "linear"
        normalize = recipe.is_cosine and not (is_linear or recipe.reads_out)
        if isinstance(front, UserModule):
            identity = np.eye(front.width), np.zeros(front.width)
            return Embedding(
                [identity], normalize, module=(front.export(), mean, scale)
            )
        if isinstance(front, LearnedMaps) and len(front.initial[model][1]):
            positions, knots, values = front.to_numpy(model)
            knots = knots * scale[positions, None] + mean[positions, None]
            maps = positions, knots, values
            mean[positions], scale[positions] = 0, 1  # the maps standardise these
        (weight, bias), *rest = backbone.to_numpy(model)
        first = weight / scale, bias - (weight / scale) @ mean
        return Embedding([first, *rest], normalize, maps)


def _teach(job: Job) -> np.ndarray:
    labels = job.anchor_labels
    return class_targets(
        job.rows,
        labels.codes,
        job.seed,
        job.recipe.verbose,
        labels.sample_weight,
        teacher_share=_TEACHER_SHARE * job.recipe.reads_out,
        noise_power=job.recipe.defaults.noise_power,
        has_synthetic=job.rows.synthetic is not None,
    )
