"""The training rows as the backbone sees them, clean or perturbed."""

from typing import Any

import numpy as np
import torch
from scipy import sparse

from .._exceptions import UnsupportedError
from .._memory import check_fits, read_floats
from .._solvers import TOLERANCE, LocalNetwork, Region, check_network
from .._table import extremes, to_dense
from .._threat import Adversary
from .._translate import Columns, agree, lower
from .embedding import Layer
from .recipe import Recipe
from .spread import spread

# Scaling up a nearly constant column, or a rare level, would only amplify the attacker.
_MIN_SPREAD_IN_BUDGETS = 4.0


class Inputs:
    """Raw rows, taken through the preprocessor and standardised.

    Parameters
    ----------
    adversary : Adversary
        The raw rows, and what the attacker may do to them.
    preprocessor : fitted transformer or None
    features : ndarray or sparse matrix
        The preprocessor's output on those rows.
    recipe : Recipe
    """

    def __init__(
        self, adversary: Adversary, preprocessor: Any, features: Any, recipe: Recipe
    ) -> None:
        self.adversary, self.preprocessor = adversary, preprocessor
        self.n_rows, self.n_features = features.shape
        self.features = features
        try:
            columns = lower(preprocessor, Columns.raw(adversary))
        except UnsupportedError as error:
            raise ValueError(
                f"{error.problem} Move that step out of preprocessor, to before the "
                "encoder."
            ) from error
        if preprocessor is not None:
            self._check(columns)
        self.mean, self.scale = np.zeros(self.n_features), np.ones(self.n_features)
        if recipe.standardize:
            mean, deviation = spread(features)
            floor = np.maximum(_MIN_SPREAD_IN_BUDGETS * columns.reach(), columns.jump())
            scale = np.maximum(deviation, floor)
            self.scale = np.where(scale > 0, scale, 1)
            self.mean = mean if recipe.fit_intercept else self.mean
        self._front = columns.rescale(1 / self.scale, -self.mean / self.scale).compile()
        # Noise must not take a column out of the domain of a log1p.
        self._limits = (
            adversary.bounds
            if self._front.is_linear
            else extremes(adversary.table.cells)
        )

    def clean(self, rows: np.ndarray) -> np.ndarray:
        return self._standardize(self.features[rows])

    def of(self, X: Any) -> np.ndarray:
        """Take other raw rows along the same road."""
        return self._standardize(
            X if self.preprocessor is None else self.preprocessor.transform(X)
        )

    def geometry(self, rows: np.ndarray) -> Any:
        """Return rows at their standardised distances, sparse if they came so."""
        if sparse.issparse(self.features):
            features = read_floats(self.features, rows)
            return sparse.csr_matrix(features @ sparse.diags(1 / self.scale))
        check_fits(
            (len(rows), self.n_features),
            "The rows among which neighbours are sought",
            "Lower the number of columns, or pass a sparse X.",
        )
        return self.clean(rows)

    def attackable(
        self,
        rows: np.ndarray,
        attacked: np.ndarray,
        noise: float,
        generator: torch.Generator,
        device: Any,
    ) -> tuple[LocalNetwork, Region]:
        """Return a batch's features as a function of its legal perturbations."""
        coordinates = self.adversary.coordinates(rows)
        if noise and self.adversary.moves_anything:
            self._jitter(
                coordinates[:, : self.adversary.table.n_columns], noise, generator
            )
        response = LocalNetwork.around(
            self._front, coordinates, self.adversary.unit, torch.float32, device
        )
        return response, Region.around(
            self.adversary, coordinates, attacked, torch.float32, device
        )

    def fold_into(self, layer: Layer) -> Layer:
        """Rewrite a first layer so that it reads features as they are."""
        weight = layer[0] / self.scale
        return weight, layer[1] - weight @ self.mean

    def _jitter(
        self, cells: np.ndarray, noise: float, generator: torch.Generator
    ) -> None:
        """Add Gaussian noise in place, of a norm of about `noise` budgets."""
        budget = self.adversary.budget
        size = noise * max(int(np.count_nonzero(budget)), 1) ** (
            -1 / self.adversary.threat.norm
        )
        draws = torch.randn(cells.shape, generator=generator, dtype=torch.float32)
        cells += draws.numpy() * (size * budget)
        cells.clip(*self._limits, out=cells)

    def _standardize(self, features: Any) -> np.ndarray:
        return (to_dense(features) - self.mean) / self.scale

    def _check(self, columns: Columns) -> None:
        def is_right(X: Any, ours: np.ndarray) -> bool:
            return agree(ours, to_dense(self.preprocessor.transform(X)), TOLERANCE)

        check_network(columns.compile(), self.adversary, self.preprocessor, is_right)
