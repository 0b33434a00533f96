"""Monotone boosted trees as a rival on a raw frame, under any threat."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

from benchmarks.rivals import monotone_boosting
from sklearn_acl import ThreatModel, adversarial_examples


def fit_monotone(
    X: pd.DataFrame, y: np.ndarray, epsilon: float, threat: ThreatModel, seed: int
) -> Pipeline:
    """Fit on rows moved against the columns' signs.

    Columns that switch or are derived are left out. Another gets the sign of its own
    AUC minus a half. The moves are the worst for a linear score with those signs, which
    under ℓ∞ is the worst corner.
    """
    groups = [name for group in threat.one_hot or () for name in group]
    kept = X.drop(
        columns=[*(threat.categories or ()), *groups, *(threat.derived or ())]
    )
    numbers = list(kept.select_dtypes("number"))
    strings = [name for name in kept if name not in numbers]
    positive = y == np.unique(y)[1]
    signs = np.where([roc_auc_score(positive, X[n]) < 0.5 for n in numbers], -1, 1)
    signs[np.isin(numbers, list(threat.immutable))] = 0

    linear = LogisticRegression()
    linear.classes_, linear.intercept_ = np.unique(y), np.zeros(1)
    linear.coef_ = (signs / X[numbers].std().replace(0, 1).to_numpy())[None]
    picked = make_column_transformer(("passthrough", numbers)).fit(X)
    moved = adversarial_examples(
        make_pipeline(picked, linear), X, y, epsilon=epsilon, threat=threat
    )

    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(("passthrough", numbers), (one_hot, strings))
    n_levels = columns.fit_transform(X).shape[1] - len(numbers)
    trees = monotone_boosting(np.pad(signs, (0, n_levels)), seed)
    return make_pipeline(columns, trees).fit(moved, y)
