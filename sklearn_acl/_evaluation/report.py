"""Clean, attacked and certified figures in one table."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from .._attacks import QueryAttack, check_attack
from .._threat import ThreatModel, check_threat
from .layout import Page, Row, as_html, as_text
from .sweep import METRICS, Sweep, check_epsilons, sweep

_KINDS = ("clean", "attacked", "certified")
_LONGEST_FIELD = 80


class RobustnessReport:
    """What `robustness_report` returns. Print it, or leave it last in a notebook cell.

    Attributes
    ----------
    warnings : list of str
        What was warned of while measuring, by model.
    """

    def __init__(self, page: Page) -> None:
        self._page = page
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

    def __repr__(self) -> str:
        return as_text(self._page)

    def _repr_html_(self) -> str:
        return as_html(self._page)


def robustness_report(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    epsilons: Any,
    threat: ThreatModel | None = None,
    attack: Any = None,
    pos_label: Any = None,
) -> RobustnessReport:
    """Attack and certify fitted classifiers at several budgets.

    The report holds accuracy and ROC AUC and, for two classes, recall and the
    false-positive rate at the threshold that the model predicts with. Each comes
    clean, attacked and certified, with a 95% confidence interval. The true worst case
    lies between the attacked figure and the certified one.

    A `QueryAttack` gives a second opinion on the gradient attack. The report warns
    when that does better, and when a model is robust only by predicting one class.

    Parameters
    ----------
    estimator : fitted classifier, Pipeline or search, or a dict of them by name
        One that `certify` refuses is reported without certified figures.
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
        Rows that the models were not fitted on.
    y : array-like of shape (n_samples,)
        The true classes. Rows without a label are not scored.
    epsilons : list of float
        The attacker's budgets.
    threat, attack
        The attacker, as in `adversarial_examples`. Every model faces the same.
    pos_label : class, default=None
        The class that recall is about. By default, the `pos_label` of a
        `FixedThresholdClassifier`, or else the second of two classes.

    Returns
    -------
    report : object with `to_frame()` and `warnings`
        It prints as text, and renders as HTML in a notebook.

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
    epsilons, threat = check_epsilons(epsilons), check_threat(threat)
    attack = check_attack(attack)
    sweeps: dict[str, Sweep] = {}
    cautions: list[str] = []
    for name, model in _by_name(estimator).items():
        with _recorded(name, cautions):
            sweeps[name] = sweep(model, X, y, epsilons, threat, attack, pos_label)
        # The first model settles the positive class, so that recalls are comparable.
        pos_label = sweeps[name].classes[sweeps[name].positive]
    first = next(iter(sweeps.values()))
    return RobustnessReport(
        Page(
            setting=f"{len(first.labels):,} rows, {first.attack!r}, {_outline(threat)}",
            titles=_titles(first),
            rows=_rows(sweeps, epsilons),
            warnings=cautions,
            notes=_notes(sweeps, isinstance(attack, QueryAttack)),
        )
    )


def _by_name(estimator: Any) -> dict[str, Any]:
    if not isinstance(estimator, Mapping):
        return {type(estimator).__name__: estimator}
    models = {str(name): model for name, model in estimator.items()}
    if not models or len(models) < len(estimator):
        raise ValueError(
            f"A dict of estimators needs distinct names; got {list(estimator)}."
        )
    return models


@contextmanager
def _recorded(name: str, cautions: list[str]) -> Iterator[None]:
    """Give each of a model's warnings once, under its name, and keep a copy."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        except ValueError as error:
            error.add_note(f"While reporting on the model {name!r}.")
            raise
    for text, category in {f"{name}: {w.message}": w.category for w in caught}.items():
        cautions.append(text)
        warnings.warn(text, category, stacklevel=4)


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


def _titles(result: Sweep) -> dict[str, str]:
    about = f" for class {result.classes[result.positive]!r}"
    return METRICS | {m: METRICS[m] + about for m in ("recall", "false_positive_rate")}


def _rows(sweeps: dict[str, Sweep], epsilons: list[float]) -> list[Row]:
    return [
        Row(metric, epsilon, name, tuple(s.estimate(metric, o) for o in outcomes))
        for metric in METRICS
        for epsilon in epsilons
        for name, s in sweeps.items()
        if metric in s.metrics
        for outcomes in [(s.clean, s.attacked[epsilon], s.certified[epsilon])]
    ]


def _notes(sweeps: dict[str, Sweep], is_query: bool) -> list[str]:
    notes = [
        "Attacked is the worst that a search found; certified is proven. The true "
        "worst case lies between them. Brackets hold 95% confidence intervals."
    ]
    if is_query:
        notes.append("QueryAttack uses no gradients, and can miss much on wide tables.")
    return notes + [
        f"{name} has no certificate. {result.why_uncertified}."
        for name, result in sweeps.items()
        if result.why_uncertified
    ]
