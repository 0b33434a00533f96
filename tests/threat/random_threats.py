"""Random threats on a tiny table, and what they allow."""

import numpy as np
import pandas as pd

from .. import brute_force

NUMBERS = ["a", "b", "c"]
LEVELS = {"term": [1, 2, 4], "kind": ["x", "y"]}
FORMULAS = {
    "a / b": lambda X: X.a / X.b,
    "a * c / term": lambda X: X.a * X.c / X.term,
    "a + b - c": lambda X: X.a + X.b - X.c,
    "log1p(a) - sqrt(c)": lambda X: np.log1p(X.a) - np.sqrt(X.c),
    "min(a, b, 4) + abs(c - 3)": lambda X: (
        X[["a", "b"]].min(axis=1).clip(upper=4) + (X.c - 3).abs()
    ),
    "(a - 3) ** 3 / 9 - max(b, c) ** 2 / 4": lambda X: (
        (X.a - 3) ** 3 / 9 - np.maximum(X.b, X.c) ** 2 / 4
    ),
    "exp(-a / 3) * log(b)": lambda X: np.exp(-X.a / 3) * np.log(X.b),
}
CONSTRAINTS = ["a <= b", "b <= c", "a + b + c <= 10", "2 * c >= term + a", "d <= 1.5"]


def random_case(seed, n_rows=6):
    """Return rows, and the fields of a threat that is meant for ε = 1."""
    rng = np.random.default_rng(seed)

    def some(items, chance=0.5):
        return [item for item in items if rng.random() < chance]

    X = pd.DataFrame(rng.integers(1, 6, (n_rows, 3)).astype(float), columns=NUMBERS)
    X = X.assign(**{name: rng.choice(LEVELS[name], n_rows) for name in LEVELS})
    formula = list(FORMULAS)[rng.integers(len(FORMULAS))]
    X["d"] = FORMULAS[formula](X)
    switching, has_formula = some(LEVELS), rng.random() < 0.5
    scales = rng.choice([1, 1.5, 2.5], 3) if rng.random() < 0.7 else [2.5] * 3
    return X, {
        "norm": [np.inf, 2, 1][seed % 3],
        "scale": dict(zip(NUMBERS, scales, strict=True)),
        "relative": dict.fromkeys(some(NUMBERS, 0.15), 0.25),
        "bounds": (dict.fromkeys(NUMBERS, 0), {"b": 6}),
        "integer": some(NUMBERS, rng.choice([0, 0.6, 1])),
        "increase_only": some(NUMBERS, 0.2),
        "categories": {name: LEVELS[name] for name in switching},
        "category_cost": {name: rng.choice([0, 0.4, 0.7, 1, 2]) for name in switching},
        "max_category_changes": int(rng.integers(1, 3)),
        "derived": {"d": formula} if has_formula else {},
        "constraints": some(CONSTRAINTS, rng.choice([0, 0.5])),
        "immutable": [name for name in LEVELS if name not in switching]
        + ["d"] * (not has_formula),
    }


def is_legal(clean, moved, fields, epsilon=1.0):
    return brute_force.is_legal(clean, moved, epsilon, fields, FORMULAS)


def legal_edits(X, fields, epsilon=1.0):
    return brute_force.legal_edits(X, epsilon, fields, formulas=FORMULAS)
