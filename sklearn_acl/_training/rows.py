"""The training rows as the backbone sees them, clean or perturbed."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from .._data.containers import extremes, to_dense
from .._data.spread import spread
from .._devices import CPU, plain_autograd
from .._exceptions import UnsupportedError
from .._memory import check_fits, read_floats, slices
from .._search import TOLERANCE, LocalNetwork, Region, check_network
from .._search.network import Affine, Normalize
from .._threat import Adversary
from .._translate import Columns, agree, lower
from .._typing import Matrix, TableLike
from .recipe import Recipe
from .synthetic import SyntheticRows

# Scaling up a nearly constant column, or a rare level, would only amplify the attacker.
_MIN_SPREAD_IN_BUDGETS = 4.0
# More switches at once are scaled down to this many. They would swamp the untrained
# network, which then learns to ignore every column.
_MAX_FULL_SWITCHES = 2


def standard_scale(
    deviation: np.ndarray, budget: np.ndarray, jump: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return what standardising divides each column by. All are (n_columns,).

    `jump` is how far a category switch can move the column.
    """
    scale = np.maximum(deviation, np.maximum(_MIN_SPREAD_IN_BUDGETS * budget, jump))
    return np.where(scale > 0, scale, 1)


class TrainingRows:
    """Raw rows, taken through the preprocessor and standardised.

    Parameters
    ----------
    adversary : Adversary
        The raw rows, and what the attacker may do to them.
    preprocessor : fitted transformer or None
    features : ndarray or sparse matrix
        The preprocessor's output on those rows.
    recipe : Recipe
    shifts : sparse matrix or None
        How far `features` is from the preprocessor's `transform`, attacked or not.

    Attributes
    ----------
    n_rows, n_anchors : int
        The real rows, and those together with the `synthetic` ones that follow them.
    """

    def __init__(
        self,
        adversary: Adversary,
        preprocessor: Any,
        features: Matrix,
        recipe: Recipe,
        shifts: sparse.csr_array | None = None,
    ) -> None:
        self.adversary, self.preprocessor = adversary, preprocessor
        self.n_rows, self.n_features = features.shape
        self.features, self._shifts = features, shifts
        try:
            columns = lower(preprocessor, Columns.raw(adversary))
        except UnsupportedError as error:
            raise ValueError(
                f"{error.problem} Move that step out of preprocessor, to before the "
                "encoder."
            ) from error
        if preprocessor is not None:
            with plain_autograd():
                self._check(columns)
        self.mean, self.scale = np.zeros(self.n_features), np.ones(self.n_features)
        if recipe.standardize:
            mean, deviation = spread(features)
            n_switches = adversary.categories.count_simultaneous(adversary.threat.norm)
            jump = columns.jump() * max(n_switches / _MAX_FULL_SWITCHES, 1)
            self.scale = standard_scale(deviation, columns.reach(), jump)
            self.mean = mean if recipe.fit_intercept else self.mean
        self._front = columns.rescale(1 / self.scale, -self.mean / self.scale).compile()
        # Noise must not take a column out of the domain of a log1p.
        self._limits = (
            adversary.bounds
            if self._front.is_linear
            else extremes(adversary.table.cells)
        )
        self.synthetic: SyntheticRows | None = None
        self.n_anchors = self.n_rows
        # What a called step makes of the columns that stay is known for real rows only.
        if recipe.n_synthetic and self._front.constants is None:
            synthetic = SyntheticRows.of(adversary, features, recipe.n_synthetic)
            self._add(synthetic, columns)

    def clean(self, rows: np.ndarray) -> np.ndarray:
        if self.synthetic is not None:
            return self._all_features[rows]
        return self.standardize(self.features[rows])

    def of(self, X: TableLike) -> np.ndarray:
        """Preprocess and standardise other raw rows."""
        return self.standardize(
            X if self.preprocessor is None else self.preprocessor.transform(X)
        )

    def geometry(self, rows: np.ndarray) -> Matrix:
        """Return rows at their standardised distances, sparse if they came so."""
        if sparse.issparse(self.features) and self.synthetic is None:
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
        device: torch.device,
        noise: np.ndarray | None = None,
        shares: np.ndarray | None = None,
    ) -> tuple[LocalNetwork, Region]:
        """Return rows' features as a function of their legal perturbations.

        `noise`, of shape (n_rows, n_columns), is added to the rows first. It counts
        budgets, under the threat's norm. `shares`, of shape (n_rows,), gives each row
        that multiple of ε.
        """
        adversary = self.adversary
        if self.synthetic is None:
            coordinates = adversary.coordinates(rows)
        else:
            coordinates = self._all_coordinates[rows]
        if noise is not None:
            cells, budget = coordinates[:, : noise.shape[1]], adversary.budget
            n_movable = max(int(np.count_nonzero(budget)), 1)
            noise = noise * (budget * n_movable ** (-1 / adversary.threat.norm))
            noisy = (cells + noise).clip(*self._limits)
            np.copyto(cells, noisy, where=~adversary.table.missing(cells))
        features = LocalNetwork.around(
            self._front, coordinates, adversary.unit, torch.float32, device
        )
        region = Region.around(
            adversary, coordinates, attacked, torch.float32, device, shares
        )
        region = region.for_training()
        # A flat step would stop the attack. A normalisation alone has none.
        if not all(isinstance(f, Affine | Normalize) for f in features.layers):
            features = features.with_secants(*region.hull())
        if self._shifts is not None:
            offset = torch.tensor(
                self._shifts[rows].toarray() / self.scale, device=device
            )
            features = replace(features, offset=offset.float())
        return features, region

    def is_defined_at(self, multiple: float) -> bool:
        """Whether the features can be computed within a multiple of ε.

        The threat need only keep a logarithm or a divisor in its domain within ε.
        """
        has_formulas = bool(self.adversary.threat.derived)
        if multiple <= 1 or (self._front.is_linear and not has_formulas):
            return True
        every_row, width = np.arange(self.n_anchors), len(self.adversary.unit)
        try:
            for part in slices(self.n_anchors, 8 * max(width, self.n_features)):
                ones = np.ones(len(every_row[part]))
                features, region = self.attackable(
                    every_row[part], ones > 0, CPU, shares=multiple * ones
                )
                ends = (features(region.snap(end)) for end in (region.low, region.high))
                if not all(end.isfinite().all() for end in ends):
                    return False
        except ValueError:
            return False
        return not features.calls_steps  # which may fail anywhere in between

    def standardize(self, features: Matrix) -> np.ndarray:
        return (to_dense(features) - self.mean) / self.scale

    def _add(self, synthetic: SyntheticRows, columns: Columns) -> None:
        """All rows take one route, so that equal cells stay tied."""
        real = self.adversary.coordinates(np.arange(self.n_rows))
        coordinates = np.vstack([real, synthetic.coordinates])
        # A step that reads several columns may be undefined on a new mix of them.
        with np.errstate(all="ignore"):
            features = self.standardize(columns.compile()(coordinates))
        if np.isfinite(features).all():
            self._all_coordinates, self._all_features = coordinates, features
            self.synthetic, self.n_anchors = synthetic, len(features)

    def _check(self, columns: Columns) -> None:
        def is_right(X: TableLike, ours: np.ndarray) -> bool:
            return agree(ours, to_dense(self.preprocessor.transform(X)), TOLERANCE)

        check_network(columns.compile(), self.adversary, self.preprocessor, is_right)
