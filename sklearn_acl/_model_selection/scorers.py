"""Scorers that attack the estimator they are given.

A saved search holds its scorers and must load without torch, so they import the
attacks only when they are called.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRequest

from .._attacks import Attack, check_attack
from .._estimators import ReferenceRows
from .._progress import deadline
from .._threat import ThreatModel, check_threat
from .._typing import TableLike
from .._validation import check_effort, check_epsilons, check_max_fpr, check_number
from .training_rows import find_training_rows


class _NoMetricError(ValueError, AttributeError):
    """Bad input to whoever needs the attribute, and its absence to `hasattr`."""


@dataclass(kw_only=True, eq=False)
class _AttackingScorer:
    epsilon: Any
    threat: ThreatModel | None
    attack: Attack | None
    time_limit: float | None = field(default=None, repr=False)
    verbose: int = field(default=0, repr=False)
    _weight_request: bool | str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # Inside a search, a scorer's error would only become a NaN and a warning.
        check_effort(self.time_limit, self.verbose)
        check_threat(self.threat)
        check_attack(self.attack)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Ask for `sample_weight` under metadata routing."""
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """Without routing, a search with a dict of scorers asks each of them this."""
        return True

    @property
    def _score_func(self) -> NoReturn:
        """`TunedThresholdClassifierCV` reads this, and never calls the scorer."""
        raise _NoMetricError(
            "TunedThresholdClassifierCV scores predictions and never shows a scorer "
            "the rows, so they cannot be attacked. Search over the threshold instead: "
            'GridSearchCV(FixedThresholdClassifier(model), {"threshold": [...]}, '
            "scoring=scorer)."
        )


@dataclass(kw_only=True, eq=False)
class AdversarialScorer(_AttackingScorer):
    scoring: Any
    max_fpr: float | None = field(default=None, repr=False)
    pos_label: Hashable = field(default=None, repr=False)

    def __call__(
        self,
        estimator: BaseEstimator,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        from .. import _evaluation as evaluation

        X, y, weights = evaluation.scored_rows(estimator, X, y, sample_weight)
        reader, values = repr((self.scoring, self.max_fpr, self.pos_label)), []
        with deadline(self.time_limit):
            for turn, epsilon in enumerate(np.atleast_1d(self.epsilon).tolist()):
                task = evaluation.make_task(estimator, X, y, epsilon, self.threat)
                found = evaluation.Responses(
                    task, self.attack, reader, turn, self.verbose
                )
                values.append(
                    evaluation.score_attacked(self.scoring, found, y, weights)
                    if self.max_fpr is None
                    else evaluation.recall_at_fpr(
                        found, weights, self.pos_label, self.max_fpr
                    )
                )
        # The edits found within a smaller budget are legal within a larger one.
        return float(np.minimum.accumulate(values).mean())


class GapScorer(_AttackingScorer):
    def __call__(
        self,
        estimator: BaseEstimator,
        X: TableLike,
        y: Any,
        sample_weight: Any = None,
    ) -> float:
        from .._evaluation import measure_gap

        train = find_training_rows(estimator, X, weighted=sample_weight is not None)
        test = ReferenceRows(X, y, sample_weight)
        attacker = self.epsilon, self.threat, self.attack
        with deadline(self.time_limit):
            return -measure_gap(
                estimator, train, test, *attacker, "gap", self.verbose
            ).gap


def make_adversarial_scorer(
    scoring: Any = "roc_auc",
    *,
    epsilon: float | Sequence[float] | np.ndarray,
    threat: ThreatModel | None = None,
    attack: Attack | None = None,
    max_fpr: float | None = None,
    pos_label: Hashable = None,
    time_limit: float | None = None,
    verbose: int = 0,
) -> AdversarialScorer:
    """Make a scorer that attacks the rows before it scores them.

    Use it with ``error_score="raise"``: otherwise a search turns a model that cannot
    be attacked into a score of NaN.

    Parameters
    ----------
    scoring : str or callable, default="roc_auc"
        Any scikit-learn scorer or its name, or "recall_at_fpr". With three classes or
        more, a one-vs-rest AUC, by name or from `make_scorer`, attacks each class's
        AUC in turn. Any other metric of the scores, such as log loss, gets each row's
        worst edit among those attacks. Top-k accuracy is refused.
    epsilon : float or list of float
        The attacker's budget. It is required, and never follows the encoder's, so
        that every candidate of a search faces the same attacker. A list gives the mean
        score over its distinct budgets, none scoring better than a smaller one.
    threat, attack
        As in `adversarial_examples`.
    max_fpr, pos_label
        For "recall_at_fpr" alone, as in `robustness_report`.
    time_limit : float, default=None
        Seconds for each call. An attack that is unfinished by then raises
        `TimeoutError`, which a search turns into its `error_score`.
    verbose : int, default=0
        Whether to show a progress bar, on stderr.

    Returns
    -------
    scorer : picklable callable ``scorer(estimator, X, y)``

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]
    >>> scorer = make_adversarial_scorer("accuracy", epsilon=0.6)
    >>> scorer(LogisticRegression().fit(X, y), X, y)
    0.5
    """
    if np.ndim(epsilon):
        epsilon = check_epsilons(epsilon, "epsilon")
    else:
        check_number(epsilon, "epsilon")
    check_max_fpr(max_fpr)
    if scoring == "recall_at_fpr":
        if max_fpr is None:
            raise ValueError('scoring="recall_at_fpr" needs max_fpr, such as 0.01.')
    elif not callable(get_scorer(scoring)):
        raise ValueError(f"scoring must be one scorer or its name; got {scoring!r}.")
    elif max_fpr is not None or pos_label is not None:
        raise ValueError(
            f'max_fpr and pos_label are for scoring="recall_at_fpr", not {scoring!r}. '
            "Give another metric its options through make_scorer."
        )
    return AdversarialScorer(
        scoring=scoring,
        epsilon=epsilon,
        threat=threat,
        attack=attack,
        max_fpr=max_fpr,
        pos_label=pos_label,
        time_limit=time_limit,
        verbose=verbose,
    )


def make_gap_scorer(
    *,
    epsilon: float,
    threat: ThreatModel | None = None,
    attack: Attack | None = None,
    time_limit: float | None = None,
    verbose: int = 0,
) -> GapScorer:
    """Make a scorer of minus the adversarial AUC generalization gap.

    A scorer is handed the test fold alone. It takes the training rows from a
    `TrainingRecorder` first step, or else from the encoder, when that comes first or
    after scalers only. A constant model has no gap, so never select on the gap alone:
    see `robust_refit`.

    Given `sample_weight` for the test rows, it weights the training rows as they were
    weighted in `fit`. Otherwise it weights neither.

    Parameters
    ----------
    epsilon : float
        One budget.
    threat, attack, time_limit, verbose
        As in `make_adversarial_scorer`.

    Returns
    -------
    scorer : picklable callable ``scorer(estimator, X, y)``
    """
    check_number(epsilon, "epsilon")
    return GapScorer(
        epsilon=epsilon,
        threat=threat,
        attack=attack,
        time_limit=time_limit,
        verbose=verbose,
    )
