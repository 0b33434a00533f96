"""Clean, attacked and certified figures in one table."""

import os
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._attacks import Attack, QueryAttack, check_attack
from .._progress import deadline, time_left
from .._threat import ThreatModel, check_threat
from .._typing import TableLike
from .._validation import check_effort, check_epsilons, check_max_fpr
from .._warnings import caught_warnings
from .intervals import effective_rows
from .layout import Page, Row, as_document, as_html, as_text
from .outcomes import METRICS, GroundTruth
from .sweep import Sweep, sweep
from .text import printable

_KINDS = ("clean", "attacked", "certified")
_LONGEST_FIELD = 80
_IMBALANCED_SHARE = 0.25  # of the rarer class, at or below which accuracy misleads


class RobustnessReport:
    """What `robustness_report` returns. Print it, or leave it last in a notebook cell.

    Attributes
    ----------
    warnings : list of str
        What was warned of while measuring, by model.
    n_open : dict
        By (model, ε), the rows that `time_limit` left neither broken nor proven safe.
    """

    def __init__(self, page: Page, n_open: dict[tuple[str, float], int]) -> None:
        self._page, self.n_open = page, n_open
        self.warnings = page.warnings

    def to_frame(self) -> Any:
        """Return the figures as a pandas DataFrame.

        Returns
        -------
        frame : DataFrame with a row per metric, budget and model
            The columns are `metric`, `epsilon`, `model`, then `clean`, `attacked` and
            `certified`, each followed by the ends of its interval, such as
            `clean_low` and `clean_high`. An absent figure is NaN.
        """
        try:
            import pandas as pd
        except ImportError as error:
            raise ImportError("to_frame needs pandas: pip install pandas.") from error
        figures = [kind + end for kind in _KINDS for end in ("", "_low", "_high")]
        return pd.DataFrame(
            [
                (row.metric, row.epsilon, row.model, *sum(row.estimates, ()))
                for row in self._page.rows
            ],
            columns=["metric", "epsilon", "model", *figures],
        )

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Make one web page, with the curve, that needs no other file and no network.

        Parameters
        ----------
        path : str or path-like, default=None
            The file to write.

        Returns
        -------
        page : str, or None if it was written to `path`
        """
        document = as_document(self._page)
        if path is None:
            return document
        Path(path).write_text(document, encoding="utf-8")
        return None

    def __repr__(self) -> str:
        return as_text(self._page)

    def _repr_html_(self) -> str:
        return as_html(self._page)


def robustness_report(
    estimator: BaseEstimator | Mapping[str, BaseEstimator],
    X: TableLike,
    y: ArrayLike,
    *,
    epsilons: Sequence[float] | np.ndarray,
    threat: ThreatModel | None = None,
    attack: Attack | None = None,
    pos_label: Hashable = None,
    max_fpr: float | None = None,
    sample_weight: ArrayLike | None = None,
    time_limit: float | None = None,
    verbose: int = 0,
) -> RobustnessReport:
    """Attack and certify fitted classifiers at several budgets.

    The report holds accuracy and ROC AUC and, for two classes, recall and the
    false-positive rate at the threshold that the model predicts with. Each comes
    clean, attacked and certified, with a 95% confidence interval. The true worst case
    lies between the attacked figure and the certified one. Where one of two classes is
    rare, recall is shown first.

    A `QueryAttack` gives a second opinion on the gradient attack. The report warns
    when that does better, and when a model is robust only by predicting one class.

    Parameters
    ----------
    estimator : fitted classifier, Pipeline or search, or a dict of them by name
        One that `certify` refuses is reported without certified figures.
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
        Rows that the models were not fitted on.
    y : array-like of shape (n_samples,)
        The true classes. Rows without a label are not scored. Those of a class that a
        model lacks count as errors, with a warning.
    epsilons : list of float
        The attacker's budgets.
    threat, attack
        The attacker, as in `adversarial_examples`. Every model faces the same.
    pos_label : class, default=None
        The class that recall is about. By default, the one that the threat's `classes`
        lists, or else the `pos_label` of a `FixedThresholdClassifier`, or else the
        second of two classes.
    max_fpr : float, default=None
        An operating point for two classes, such as 0.01. It adds `average_precision`,
        and `recall_at_fpr` at the lowest threshold at which each model flags at most
        this share of the clean negative rows.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row matters, such as its amount. The intervals widen as the
        weights grow uneven.
    time_limit : float, default=None
        Seconds for the whole report. Each model and budget in turn gets an equal share
        of what is left. Where that runs out, the report holds the attack so far and a
        bound that is still proven, and warns of how many rows are open.
    verbose : int, default=0
        Whether to show progress bars, on stderr.

    Returns
    -------
    report : object with `to_frame()`, `to_html()`, `warnings` and `n_open`
        It prints as text, and renders as HTML in a notebook.

    Raises
    ------
    ValueError
        If an attack does better than a certificate allows.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]
    >>> model = LogisticRegression().fit(X, y)
    >>> frame = robustness_report(model, X, y, epsilons=[0.6]).to_frame()
    >>> frame[["metric", "clean", "attacked", "certified"]]
                    metric  clean  attacked  certified
    0             accuracy    1.0      0.50       0.50
    1              roc_auc    1.0      0.75       0.75
    2               recall    1.0      0.50       0.50
    3  false_positive_rate    0.0      0.50       0.50
    """
    epsilons, attack = check_epsilons(epsilons, "epsilons"), check_attack(attack)
    check_threat(threat)
    check_max_fpr(max_fpr)
    check_effort(time_limit, verbose)
    models = _by_name(estimator)
    sweeps: dict[str, Sweep] = {}
    cautions: list[str] = []
    with deadline(time_limit):
        for name, model in models.items():
            seconds = time_left() / (len(models) - len(sweeps))
            try:
                with caught_warnings() as caught, deadline(seconds):
                    sweeps[name] = result = sweep(
                        model,
                        X,
                        y,
                        epsilons,
                        threat=threat,
                        attack=attack,
                        pos_label=pos_label,
                        max_fpr=max_fpr,
                        sample_weight=sample_weight,
                        verbose=verbose,
                    )
            except ValueError as error:
                error.add_note(f"While reporting on the model {name!r}.")
                raise
            cautions += _warn_once(name, [*caught, *map(UserWarning, result.cautions)])
            # The first model settles the positive class, so that recalls compare.
            pos_label = result.truth.classes[result.truth.positive]
    truths = [result.truth for result in sweeps.values()]
    truth = max(truths, key=lambda truth: len(truth.metrics))
    return RobustnessReport(
        Page(
            setting=_setting(sweeps, check_threat(threat), sample_weight is not None),
            titles=_titles(truth),
            rows=_rows(sweeps, epsilons),
            warnings=cautions,
            notes=_notes(sweeps, truth),
            first_metrics=_first_metrics(truth),
            advice=_advice(truth),
        ),
        {
            (name, e): s.results[e].n_open
            for name, s in sweeps.items()
            for e in epsilons
        },
    )


def _by_name(estimator: BaseEstimator | Mapping[str, BaseEstimator]) -> dict[str, Any]:
    if not isinstance(estimator, Mapping):
        return {type(estimator).__name__: estimator}
    models = {str(name): model for name, model in estimator.items()}
    if not models or len(models) < len(estimator):
        raise ValueError(
            f"A dict of estimators needs distinct names; got {list(estimator)}."
        )
    return models


def _warn_once(name: str, caught: list[Warning]) -> list[str]:
    """Give each of a model's warnings once, under its name, and return their texts."""
    distinct = {f"{printable(name)}: {warning}": type(warning) for warning in caught}
    for text, category in distinct.items():
        warnings.warn(text, category, stacklevel=3)
    return list(distinct)


def _setting(sweeps: dict[str, Sweep], threat: ThreatModel, is_weighted: bool) -> str:
    n_rows = len(next(iter(sweeps.values())).truth.labels)
    rows = f"{n_rows:,} {'weighted rows' if is_weighted else 'rows'}"
    attacks = dict.fromkeys(repr(result.attack) for result in sweeps.values())
    return f"{rows}, {' or '.join(attacks)}, {_outline(threat)}"


def _outline(threat: ThreatModel) -> str:
    """Show every field that is set, but not values per column, which can fill pages."""
    texts = {
        field.name: repr(getattr(threat, field.name))
        for field in fields(threat)
        if getattr(threat, field.name) != field.default
    }
    shown = (
        f"{name}={text if len(text) <= _LONGEST_FIELD else '...'}"
        for name, text in texts.items()
    )
    return f"ThreatModel({', '.join(shown)})"


def _titles(truth: GroundTruth) -> dict[str, str]:
    about = f" for class {truth.classes[truth.positive]!r}"
    return {
        metric: truth.title(metric) + about * (metric not in ("accuracy", "roc_auc"))
        for metric in METRICS
    }


def _rows(sweeps: dict[str, Sweep], epsilons: list[float]) -> list[Row]:
    return [
        Row(metric, epsilon, name, s.estimates(metric, epsilon))
        for metric in METRICS
        for epsilon in epsilons
        for name, s in sweeps.items()
        if metric in s.truth.metrics
    ]


def _rare_class(truth: GroundTruth) -> tuple[int, float] | None:
    """Return the rarer of two imbalanced classes, and its share of rows or weight."""
    if len(truth.classes) != 2:
        return None
    for weights in (None, truth.weights):
        for position in (0, 1):
            share = float(np.average(truth.labels == position, weights=weights))
            if 0 < share <= _IMBALANCED_SHARE:
                return position, share
    return None


def _first_metrics(truth: GroundTruth) -> tuple[str, ...]:
    first = () if truth.max_fpr is None else ("recall_at_fpr", "average_precision")
    return (*first, "recall", "false_positive_rate") if _rare_class(truth) else first


def _advice(truth: GroundTruth) -> str:
    if (rare := _rare_class(truth)) is None:
        return ""
    position, share = rare
    name, advice = repr(truth.classes[position]), []
    if position != truth.positive:
        advice.append(f"Pass pos_label={name} to see its recall.")
    if truth.max_fpr is None:
        advice.append(
            "Each model's recall is at its own threshold: to compare them at one "
            "false-positive rate, pass max_fpr, such as max_fpr=0.01."
        )
    opening = f"Class {name} is rare ({share:.1%}), so accuracy says little."
    return " ".join([opening, *advice]) if advice else ""


def _notes(sweeps: dict[str, Sweep], truth: GroundTruth) -> list[str]:
    notes = [
        "Attacked is the worst that a search found; certified is proven. The true "
        "worst case lies between them. Brackets hold 95% confidence intervals."
    ]
    negatives = truth.weights[truth.labels != truth.positive]
    if (
        truth.max_fpr
        and len(negatives)
        and effective_rows(negatives) * truth.max_fpr < 1
    ):
        notes.append(
            f"The {len(negatives):,} negative rows are too few to place a threshold at "
            f"max_fpr={truth.max_fpr:g}, so recall there is likely to be overstated."
        )
    if any(isinstance(result.attack, QueryAttack) for result in sweeps.values()):
        notes.append("QueryAttack uses no gradients, and can miss much on wide tables.")
    return notes + [
        f"{name} has no certificate. {result.why_uncertified}."
        for name, result in sweeps.items()
        if result.why_uncertified
    ]
