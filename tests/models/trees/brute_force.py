"""Every legal edit of a small table of whole numbers, listed with pandas alone."""

from itertools import product

import numpy as np
import pandas as pd

from sklearn_acl import TreeAttack
from sklearn_acl._evaluation.setup import make_model
from sklearn_acl._models.trees.reading import as_classifier

NUMBERS = ["a", "b", "c"]
COLOURS = ["red", "green", "blue", "grey"]


def make_table(n_classes=2, missing=True, n_rows=160, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(-3, 6, (n_rows, 3)), columns=NUMBERS, dtype=float)
    codes = rng.integers(4, size=n_rows)
    X["colour"] = pd.Categorical.from_codes(codes, COLOURS)
    score = X.a - X.b + abs(X.c) + 2 * (codes % 2) + rng.normal(0, 1.5, n_rows)
    if missing:
        X = X.mask(rng.random(X.shape) < 0.08)
    return X, score.argsort().argsort().to_numpy() * n_classes // n_rows


def list_edits(X, epsilon, norm, colour_cost=None, radii=None, step=1):
    """Return the edits in the ball, indexed by row. `radii` multiplies `epsilon`."""
    radii = np.ones((len(X), 3)) if radii is None else np.asarray(radii)
    reach = np.floor(epsilon * np.nanmax(radii) / step)
    moves = np.array(list(product(step * np.arange(-reach, reach + 1), repeat=3)))
    rows = np.arange(len(X)).repeat(len(moves))
    moves = np.tile(moves, (len(X), 1))
    edits = X.iloc[rows].set_axis(rows)
    edits[NUMBERS] = edits[NUMBERS] + moves
    sizes = np.where(moves == 0, 0, moves / np.nan_to_num(radii[rows]).clip(min=1e-9))
    parts = [edits[np.linalg.norm(sizes, norm, axis=1) <= epsilon + 1e-9]]
    if colour_cost is not None:
        sizes = np.column_stack([sizes, np.full(len(sizes), colour_cost)])
        fits = np.linalg.norm(sizes, norm, axis=1) <= epsilon + 1e-9
        for colour in COLOURS[:3]:
            part = edits[fits & edits["colour"].notna()].copy()
            part.loc[:, "colour"] = colour
            parts.append(part)
    return pd.concat(parts)


def assert_equals_brute_force(estimator, X, y, edits, epsilon, threat, convert=None):
    """Compare the attack, its scores and the certificate with the worst of `edits`."""
    rows, convert = edits.index.to_numpy(), convert or (lambda frame: frame)
    X, edits, given = convert(X), convert(edits), estimator
    estimator = as_classifier(estimator)
    is_safe = pd.Series(estimator.predict(edits) == y[rows]).groupby(rows).all()
    assert 0 < is_safe.sum() < (estimator.predict(X) == y).sum()

    model = make_model(given, X, y, epsilon, threat)
    moved = model.adversarial_rows(None)
    np.testing.assert_array_equal(estimator.predict(moved) == y, is_safe)
    proof = model.prove()
    np.testing.assert_array_equal(proof.certified, is_safe)

    scores = model.scores.for_auc(edits)
    classes = np.arange(len(estimator.classes_))[-scores.shape[1] :]
    signs = np.where(y[:, None] == classes, 1, -1)
    worst = signs * pd.DataFrame(signs[rows] * scores).groupby(rows).min().to_numpy()
    np.testing.assert_allclose(model.worst_scores(TreeAttack()), worst, atol=1e-6)
    np.testing.assert_allclose(proof.bounds, worst, atol=1e-6)
    return moved
