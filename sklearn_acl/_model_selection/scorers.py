"""Scorers that attack the estimator they are given.

A saved search holds its scorers and must load without torch, so they import the
attacks only when they are called.
"""

from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRequest

from .._attacks import Attack, check_attack
from .._estimators import ReferenceRows
from .._threat import ThreatModel, check_threat
from .._typing import TableLike
from .._validation import check_number
from .training_rows import find_training_rows


class _NoMetricError(ValueError, AttributeError):
    """Bad input to whoever needs the attribute, and its absence to `hasattr`."""


@dataclass(kw_only=True, eq=False)
class _AttackingScorer:
    epsilon: float
    threat: ThreatModel | None
    attack: Attack | None
    _weight_request: bool | str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # Inside a search, a scorer's error would only become a NaN and a warning.
        check_number(self.epsilon, "epsilon")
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

    def __call__(
        self,
        estimator: BaseEstimator,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        from .._evaluation import Responses, make_task, score_attacked, scored_rows

        X, y, weights = scored_rows(estimator, X, y, sample_weight)
        task = make_task(estimator, X, y, self.epsilon, self.threat)
        responses = Responses(task, self.attack, reader=repr(self.scoring))
        return score_attacked(self.scoring, responses, y, weights)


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
        return -measure_gap(estimator, train, test, *attacker, reader="gap").gap


def make_adversarial_scorer(
    scoring: Any = "roc_auc",
    *,
    epsilon: float,
    threat: ThreatModel | None = None,
    attack: Attack | None = None,
) -> AdversarialScorer:
    """Make a scorer that attacks the rows before it scores them.

    Use it with ``error_score="raise"``: otherwise a search turns a model that cannot
    be attacked into a score of NaN.

    Parameters
    ----------
    scoring : str or callable, default="roc_auc"
        Any scikit-learn scorer, or its name. With three classes or more, a
        one-vs-rest AUC, by name or from `make_scorer`, attacks each class's AUC in
        turn; the others score rows that were attacked to change `predict`.
    epsilon : float
        The attacker's budget. It is required, and never follows the encoder's, so
        that every candidate of a search faces the same attacker.
    threat, attack
        As in `adversarial_examples`.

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
    if not callable(get_scorer(scoring)):
        raise ValueError(f"scoring must be one scorer or its name; got {scoring!r}.")
    return AdversarialScorer(
        scoring=scoring, epsilon=epsilon, threat=threat, attack=attack
    )


def make_gap_scorer(
    *, epsilon: float, threat: ThreatModel | None = None, attack: Attack | None = None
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
    epsilon, threat, attack
        The attacker, as in `make_adversarial_scorer`.

    Returns
    -------
    scorer : picklable callable ``scorer(estimator, X, y)``
    """
    return GapScorer(epsilon=epsilon, threat=threat, attack=attack)
