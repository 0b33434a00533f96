"""One fit, from start to end."""

import warnings

import numpy as np
import torch
from torch import Tensor, nn

from .._devices import plain_autograd
from .._translate.embedding import Embedding, Layer
from .backbone import Backbone
from .batches import Batches
from .block_loss import BlockLoss
from .column_maps import LearnedMaps
from .knots import place_knots
from .net import optimize
from .objective import Objective
from .pair_loss import PairLoss
from .positives import make_positives
from .probe import FrozenEmbedding
from .readout import class_readout
from .readout_penalty import SHRINKAGE, ReadoutPenalty, needs_penalty
from .recipe import Recipe
from .rows import TrainingRows
from .sampling import ClassSampler, Labels, Shuffler
from .targets import class_targets

_ROWS_PER_MEAN = 256
# The most that the teacher contributes to a labelled row's target, on a noisy table.
_TEACHER_SHARE = 0.9


def train(
    recipe: Recipe, inputs: TrainingRows, labels: Labels, seed: int
) -> tuple[Embedding, list[float]]:
    """Return the trained encoder, in the features' own units, and its loss curve."""
    with plain_autograd(recipe.device):
        trainer = _Trainer(recipe, inputs, labels, seed)
        backbone, rule = trainer.backbone(), None
        if recipe.contrasts_classes:
            rule, loss_curve = trainer.fit_classes(recipe, backbone, "Training")
        else:
            loss_curve = trainer.fit_pairs(backbone)
        embedding = _export(recipe, inputs, backbone)
        embedded = embedding(inputs.features)
        _check_result(embedded)
        if not recipe.reads_out:
            return embedding, loss_curve
        if rule is None:
            rule = trainer.fit_probe(backbone, embedded)
    weight, bias = _readout(recipe, embedded, labels, rule)
    return embedding.with_readout((weight, bias * recipe.fit_intercept)), loss_curve


class _Trainer:
    """The stages of one fit, which share its rows, targets and random numbers."""

    def __init__(
        self, recipe: Recipe, inputs: TrainingRows, labels: Labels, seed: int
    ) -> None:
        self.recipe, self.inputs, self.labels, self.seed = recipe, inputs, labels, seed
        self.generator = torch.Generator().manual_seed(seed)
        if recipe.uses_labels:
            self.targets = class_targets(
                inputs,
                labels.codes,
                seed,
                recipe.verbose,
                labels.sample_weight,
                teacher_share=_TEACHER_SHARE * recipe.reads_out,
            )

    def backbone(self) -> Backbone:
        recipe, inputs, maps = self.recipe, self.inputs, None
        if recipe.column_maps and (
            segments := place_knots(inputs, self.labels.attacked, self.seed)
        ):
            maps = LearnedMaps(segments, inputs.n_features, recipe.device)
        widths = inputs.n_features, *recipe.hidden_widths, recipe.width
        return Backbone(recipe, widths, self.generator, maps)

    def fit_classes(
        self, recipe: Recipe, backbone: Backbone, title: str
    ) -> tuple[Layer, list[float]]:
        """Minimise the block loss. Return the map to logits, and the loss curve."""
        sampler = ClassSampler(self.labels, self.targets, recipe.balance, self.seed)
        means = self._class_means(backbone)
        loss = BlockLoss(recipe, sampler.drawn_priors, means, self.generator)
        penalty = None
        if needs_penalty(self.recipe, self.labels):
            penalty = ReadoutPenalty(self.inputs, self.labels, loss, sampler.priors)
        batches = Batches(recipe, self.inputs, sampler, None, self.seed)
        objective = Objective(batches, loss, self.generator, penalty)
        loss_curve = optimize(backbone, objective, batches, title)
        # The table's own priors undo the oversampling of rare classes.
        return (loss.keys().cpu().double().numpy(), np.log(sampler.priors)), loss_curve

    def fit_pairs(self, backbone: Backbone) -> list[float]:
        """Minimise a pairwise loss, and return the loss curve."""
        recipe, codes, classes = self.recipe, self.labels.codes, None
        if recipe.positives == "labels":
            boost = self.targets.mean(axis=0) ** -recipe.balance
            classes = np.where(codes < 0, (self.targets * boost).argmax(axis=1), codes)
        sampler = Shuffler(self.labels, classes, self.generator)
        positives = make_positives(recipe, self.inputs, classes, self.seed)
        batches = Batches(recipe, self.inputs, sampler, positives, self.seed)
        objective = Objective(batches, PairLoss(recipe, self.generator), self.generator)
        return optimize(backbone, objective, batches, "Training")

    def fit_probe(self, backbone: Backbone, embedded: np.ndarray) -> Layer:
        """Fit a linear map from the embedding to logits, on attacked rows."""
        recipe = self.recipe.for_probe(self.inputs.adversary)
        frozen = FrozenEmbedding(backbone, embedded, recipe.device)
        widths = embedded.shape[1], recipe.width
        probe = Backbone(recipe, widths, self.generator, frozen)
        (keys, offsets), _ = self.fit_classes(recipe, probe, "Fitting the readout")
        weight, bias = frozen.fold_into(*probe.to_numpy())
        return keys @ weight, keys @ bias + offsets

    @torch.no_grad()
    def _class_means(self, backbone: nn.Module) -> Tensor:
        means = []
        for column in self.targets.T:
            rows = np.argsort(-column, kind="stable")[:_ROWS_PER_MEAN]
            features = self.inputs.clean(rows).astype(np.float32)
            embedded = backbone(torch.as_tensor(features, device=self.recipe.device))
            shares = torch.as_tensor(column[rows]).to(embedded)
            means.append(shares @ embedded / shares.sum())
        return torch.stack(means)


def _export(recipe: Recipe, inputs: TrainingRows, backbone: Backbone) -> Embedding:
    """Return the network as numpy layers that read features in their own units."""
    (weight, bias), *rest = backbone.to_numpy()
    mean, scale, maps = inputs.mean.copy(), inputs.scale.copy(), None
    if isinstance(backbone.front, LearnedMaps):
        maps = backbone.front.to_numpy(mean, scale)
        mean[maps[0]], scale[maps[0]] = 0, 1  # the maps standardise their columns
    first = weight / scale, bias - (weight / scale) @ mean
    normalize = recipe.is_cosine and recipe.backbone == "mlp" and not recipe.reads_out
    return Embedding([first, *rest], normalize, maps)


def _readout(
    recipe: Recipe, embedded: np.ndarray, labels: Labels, rule: Layer
) -> Layer:
    """Return the readout for a head that is fitted on the labelled rows."""
    known = labels.codes >= 0 if labels.codes.min() < 0 else slice(None)  # a view
    codes = labels.codes[known]
    weights = labels.sample_weight[known] * labels.class_weight[codes]
    arguments = embedded[known], codes, weights, rule, recipe.n_outputs
    if needs_penalty(recipe, labels):
        return class_readout(*arguments, shrinkages=[SHRINKAGE], min_eigenvalue=0.02)
    return class_readout(*arguments)


def _check_result(embedded: np.ndarray) -> None:
    size = max(embedded.max(), -embedded.min())
    if not np.isfinite(size):
        raise ValueError("Training diverged in its last update. Lower learning_rate.")
    if max(column.std() for column in embedded.T) < 1e-2 * max(size, 0.1):
        warnings.warn(
            "The embedding has collapsed: every row maps to almost the same point. "
            "Lower l1_lambda, epsilon or learning_rate, or raise n_components.",
            stacklevel=4,
        )
