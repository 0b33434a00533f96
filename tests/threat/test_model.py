import copy
import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_acl import ThreatModel, adversarial_examples

from ..helpers import blobs, orders, orders_preprocessor


@pytest.fixture(scope="module")
def attack_orders():
    X, y = orders()
    model = make_pipeline(orders_preprocessor(), LogisticRegression()).fit(X, y)

    def attack(epsilon=1, **fields):
        threat = ThreatModel(**fields)
        return adversarial_examples(model, X, y, epsilon=epsilon, threat=threat)

    return attack


def test_a_threat_is_an_immutable_value():
    scale = pd.Series({"a": 1.0, "b": 2.0})
    threat = ThreatModel(scale=scale, immutable=np.array([0]), categories={"c": {"x"}})
    scale["a"] = 5
    same = ThreatModel(scale={"a": 1, "b": 2}, immutable=[0], categories={"c": ["x"]})
    assert threat == same == copy.deepcopy(threat) == pickle.loads(pickle.dumps(threat))
    assert hash(threat) == hash(same)
    with pytest.raises(FrozenInstanceError):
        threat.norm = 2
    with pytest.raises(TypeError):
        threat.scale["a"] = 3


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"norm": 3}, "norm must be"),
        ({"bounds": (0, 1, 2)}, "bounds must be a pair"),
        ({"bounds": (2, 1)}, "bounds need low <= high"),
        ({"bounds": ([0, 0], None)}, "bounds has 2 entries"),
        ({"bounds": ({"price": 0}, None)}, "bounds names column 'price'"),
        ({"scale": [1, 2]}, "scale has 2 entries"),
        ({"scale": {"amount": 1}}, "no amount for columns 'items', 'age'. "),
        ({"relative": {"amount": 1}}, "no amount for columns 'items', 'age'. "),
        ({"scale": [1, 1, 1, 1]}, "scale names column 'is_new', but"),
        ({"scale": [1, 1, 1, 1, 0, 0]}, "scale names column 'country', but"),
        ({"relative": {"channel": 1}}, "relative names column 'channel', but"),
        ({"increase_only": ["is_new"]}, "increase_only names column 'is_new', but"),
        ({"others": "fixed"}, "others must be"),
        ({"others": "immutable", "scale": "std"}, "Name those that slide"),
        (
            {"others": "immutable", "scale": {"age": 1}, "increase_only": ["items"]},
            "no amount for column 'items'",
        ),
        ({"immutable": [0, 0, 1, 1, 0, 0]}, "could be a mask"),
        ({"immutable": [3], "categories": {3: ["de"]}}, "'country' stays, and"),
        ({"scale": -1}, "scale needs"),
        ({"scale": "wide"}, "scale must hold one number"),
        ({"immutable": ["price"]}, "immutable names column 'price'"),
        ({"immutable": [6]}, "immutable names column 6"),
        ({"immutable": [True, False]}, "immutable has 2 entries"),
        ({"integer": ["amount"]}, "integer lists column 'amount', where X holds"),
        ({"integer": ["country"]}, "integer names column 'country', but"),
        ({"increase_only": [0], "decrease_only": ["amount"]}, "both increase_only"),
        ({"decrease_only": [1], "categories": {1: [0]}}, "have no order"),
        ({"categories": ["country"]}, "categories must be a dict"),
        ({"categories": {"country": "fr"}}, "categories must be a dict"),
        ({"categories": {"land": ["fr"]}}, "categories names column 'land'"),
        (
            {"categories": {"items": ["many"]}},
            "categories or fill gives .* holds numbers",
        ),
        ({"one_hot": ["is_new"]}, "one_hot must be a list of groups"),
        ({"one_hot": [["items", "is_new"]]}, "one_hot group .* must hold 0 and 1"),
        ({"one_hot": [["is_new"]], "categories": {"is_new": [0]}}, "one variable"),
        ({"max_category_changes": -1}, "max_category_changes must be"),
        ({"classes": ["spam"]}, r"classes lists \['spam'\]"),
        ({"classes": []}, "classes is empty"),
        ({"epsilon": -0.1}, "epsilon must be"),
        ({"epsilon": np.nan}, "epsilon must be"),
    ],
    ids=str,
)
def test_a_bad_threat_names_its_field(attack_orders, fields, message):
    with pytest.raises(ValueError, match=message):
        attack_orders(**fields)


def test_an_integer_budget_below_one_warns(attack_orders):
    with pytest.warns(UserWarning, match="integer column 'items' rounds to zero"):
        moved = attack_orders(epsilon=0.5, integer=["items"])
    assert moved["items"].equals(orders()[0]["items"])


def test_a_budget_a_rounding_error_short_of_a_whole_number_reaches_it(attack_orders):
    moved = attack_orders(epsilon=0.29, scale=100, integer=["items"])
    assert (moved["items"] - orders()[0]["items"]).abs().max() == 29


def test_zero_epsilon_moves_nothing_not_even_categories(attack_orders):
    moved = attack_orders(epsilon=0, categories={"country": ["de", "fr"]})
    pd.testing.assert_frame_equal(moved, orders()[0])


def test_immutable_wins_over_the_fields_that_shape_a_slide(attack_orders):
    shapes = dict.fromkeys(["integer", "increase_only", "decrease_only"], "amount")
    moved = attack_orders(immutable=["amount"], **shapes)
    assert moved["amount"].equals(orders()[0]["amount"])


@pytest.mark.parametrize(
    ("fields", "moving"),
    [
        ({}, []),
        ({"relative": {"amount": 0.1}}, ["amount"]),
        ({"scale": {"age": 1}, "categories": {3: ["fr"]}}, ["age", "country"]),
        ({"scale": "std", "integer": ["items"]}, ["items"]),
        ({"bounds": ({"amount": 0}, 100)}, ["amount"]),
        ({"scale": {"age": 1}, "integer": [1], "bounds": ({0: 0}, 99)}, ["age"]),
        ({"categories": {"is_new": [True, False]}}, ["is_new"]),
    ],
    ids=str,
)
def test_only_named_columns_move_if_the_others_stay(attack_orders, fields, moving):
    moved, X = attack_orders(others="immutable", **fields), orders()[0]
    assert [name for name in X if not moved[name].equals(X[name])] == moving


def test_every_listed_switch_is_used_unless_there_is_a_limit(attack_orders):
    levels, X = {"country": ["de", "fr"], "is_new": [True, False]}, orders()[0]
    for limit, most in ((None, 2), (1, 1)):
        moved = attack_orders(categories=levels, max_category_changes=limit)
        assert (moved != X)[list(levels)].sum(axis=1).max() == most


def test_a_pickled_threat_keeps_its_limit_and_gains_new_fields():
    old = ThreatModel(max_category_changes=1)
    for name in ("others", "fill", "blank"):
        del vars(old)[name]
    assert pickle.loads(pickle.dumps(old)) == ThreatModel(max_category_changes=1)


def test_index_mask_and_name_mean_the_same(attack_orders):
    by_name = attack_orders(immutable="items")
    for immutable in ([1], [-5], np.arange(6) == 1):
        pd.testing.assert_frame_equal(attack_orders(immutable=immutable), by_name)


def test_an_array_may_list_the_numeric_columns_alone(attack_orders):
    by_name = attack_orders(scale={"amount": 1, "items": 2, "age": 3, "is_new": 0})
    pd.testing.assert_frame_equal(attack_orders(scale=[1, 2, 3, 0]), by_name)


def test_a_cell_outside_its_bounds_only_moves_inwards():
    model = LogisticRegression().fit(*blobs(n_columns=1))  # large values mean class 0
    X, threat = np.array([[5.0], [5.0], [-5.0], [-5.0]]), ThreatModel(bounds=(0, 1))
    moved = adversarial_examples(model, X, [0, 1, 0, 1], epsilon=0.5, threat=threat)
    np.testing.assert_array_equal(moved.ravel(), [4.5, 5, -5, -4.5])
