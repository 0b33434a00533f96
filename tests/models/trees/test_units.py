"""Attacks and proofs hold in any units, and whatever the solver does."""

from itertools import product

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import LinearConstraint
from sklearn.metrics import roc_auc_score

from sklearn_acl import ThreatModel, adversarial_examples, certify
from sklearn_acl._models.trees import search
from sklearn_acl._models.trees.solver.highs import minimize
from tests.tree_libraries import make_trees

pytestmark = pytest.mark.filterwarnings("ignore:TreeAttack left")

MOVES = np.array(list(product(np.arange(-2, 2.1, 0.5), repeat=3)))
CONSTRAINTS = [[[1, 1, 0]], [[1, -1, 0], [0, 1, 2]], [[-1, -1, -1]]]
# Between the lengths of the moves, so that no rounding decides which are legal.
EPSILON = {np.inf: 1.2, 2: 1.68, 1: 2.2}


def check_units(library, norm, powers, weights, is_integer, seed):
    """Compare with a grid of legal edits, which no attack or proof may do better on."""
    rng, units, weights = np.random.default_rng(seed), 10.0**powers, np.array(weights)
    steps = rng.integers(-4, 5, (120, 3))
    y = (steps @ rng.normal(size=3) + rng.normal(0, 1, 120) > 0).astype(int)
    model = make_trees(library).fit(steps * units, y)
    steps, y = steps[:12], np.append([0, 1], model.predict(steps[2:12] * units))
    threat = ThreatModel(
        norm=norm,
        scale=units,
        integer=np.flatnonzero(is_integer & (units >= 1)).tolist(),
        constraints=[
            " + ".join(f"{w:.17g} * x{j}" for j, w in enumerate(row)) + " <= 0"
            for row in weights * units.max() / units
        ],
    )
    moves = MOVES[np.linalg.norm(MOVES, norm, axis=1) <= EPSILON[norm]]
    moves = moves[~((moves % 1 > 0) & is_integer).any(axis=1)]
    rows, edits = np.indices((len(y), len(moves))).reshape(2, -1)
    room = (-steps[rows] @ weights.T).clip(0) - moves[edits] @ weights.T
    # Only an edit that leaves a constraint's columns alone meets it without rounding.
    is_legal = ((room > 0) | (abs(moves[edits]) @ abs(weights.T) == 0)).all(axis=1)
    rows, edits = rows[is_legal], (steps[rows] + moves[edits])[is_legal] * units
    signs, worst = 2 * y - 1, np.full(len(y), np.inf)
    np.minimum.at(worst, rows, signs[rows] * model.predict_proba(edits)[:, 1])
    is_safe = np.bincount(rows, model.predict(edits) != y[rows]) == 0

    attacker = {"epsilon": EPSILON[norm], "threat": threat}
    certificate = certify(model, steps * units, y, **attacker)
    moved = adversarial_examples(model, steps * units, y, **attacker)
    is_unbroken = model.predict(moved) == y
    assert (certificate.certified <= is_unbroken).all()
    assert (is_unbroken <= is_safe).all()
    assert certificate.auc <= roc_auc_score(y, signs * worst) + 1e-12
    made = moved / units - steps
    assert (np.linalg.norm(made, norm, axis=1) <= EPSILON[norm] + 1e-8).all()
    assert (made @ weights.T <= (-steps @ weights.T).clip(0) + 1e-8).all()
    return is_unbroken.sum() - certificate.certified.sum()


@settings(max_examples=25, derandomize=True, deadline=None, phases=[Phase.generate])
@given(
    library=st.sampled_from(["tree", "histogram", "xgboost", "lightgbm"]),
    norm=st.sampled_from(list(EPSILON)),
    powers=st.tuples(*[st.integers(-12, 15)] * 3).map(np.array),
    weights=st.sampled_from(CONSTRAINTS),
    is_integer=st.tuples(*[st.booleans()] * 3).map(np.array),
    seed=st.integers(0, 100),
)
def test_each_column_in_units_of_its_own(
    library, norm, powers, weights, is_integer, seed
):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "_MAX_LISTED", 1)
        check_units(library, norm, powers, weights, is_integer, seed)


@pytest.mark.parametrize("norm", EPSILON)
@pytest.mark.parametrize("unit", [1e-12, 1, 1e10, 1e15])
def test_the_cost_of_making_room_has_a_closed_form(norm, unit, monkeypatch, capfd):
    monkeypatch.setattr(search, "_MAX_LISTED", 1)
    # To pass 1.5 from (0, 1), x0 must take x1 along: the move is (1.5, 0.5).
    trees = make_trees("histogram").fit([[unit, 0], [2 * unit, 0]] * 5, [0, 1] * 5)
    X, threat = np.array([[0, unit]]), ThreatModel(norm=norm, constraints=["x0 <= x1"])
    less, more = unit * (np.linalg.norm([1.5, 0.5], norm) + np.array([-1e-4, 1e-4]))
    assert certify(trees, X, [0], epsilon=less, threat=threat).certified[0]
    assert not certify(trees, X, [0], epsilon=more, threat=threat).certified[0]
    moved = adversarial_examples(trees, X, [0], epsilon=more, threat=threat)
    assert trees.predict(moved) == 1
    assert moved[0, 0] <= moved[0, 1] + 1e-12 * unit
    assert np.linalg.norm((moved - X)[0], norm) <= more
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("weight", "bound"), [(1, np.inf), (1e30, -np.inf)])
def test_a_program_that_the_solver_rejects_is_not_infeasible(weight, bound):
    row = LinearConstraint(sparse.csr_array([[float(weight)]]), lb=2)
    assert minimize(np.ones(1), np.zeros(1), np.ones(1), [True], [row]) == (bound, None)
