"""Random Pipelines of every supported step, against brute force."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    KBinsDiscretizer,
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.random_projection import GaussianRandomProjection
from sklearn.svm import LinearSVC

from sklearn_acl import ThreatModel, adversarial_examples, certify

from ..helpers import small_mlp

PROTOCOLS = ["tcp", "udp", "icmp"]
IMPUTERS = [
    SimpleImputer(),
    SimpleImputer(strategy="median", add_indicator=True),
    SimpleImputer(strategy="most_frequent"),
    SimpleImputer(strategy="constant"),
]
# These read the raw columns, which are never negative, and let NaN through.
ON_RAW_VALUES = [
    "passthrough",
    *map(FunctionTransformer, (np.log1p, np.sqrt, np.cbrt, np.arcsinh, np.tanh)),
    FunctionTransformer(np.clip, kw_args={"a_min": 1, "a_max": 4}),
    make_pipeline(MinMaxScaler((1, 2), clip=True), PowerTransformer("box-cox")),
    make_pipeline(MinMaxScaler((1, 9), clip=True), FunctionTransformer(np.log10)),
]
COLUMN_WISE = [
    "passthrough",
    StandardScaler(),
    StandardScaler(with_mean=False),
    RobustScaler(),
    MaxAbsScaler(),
    MinMaxScaler(),
    MinMaxScaler((-1, 1), clip=True),
    QuantileTransformer(n_quantiles=30),
    QuantileTransformer(n_quantiles=7, output_distribution="normal"),
    make_pipeline(StandardScaler(), QuantileTransformer(n_quantiles=20)),
    PowerTransformer(),
    PowerTransformer(standardize=False),
]
ON_COMPLETE_ROWS = [
    *["passthrough"] * 4,
    Binarizer(threshold=1),
    KBinsDiscretizer(4, encode="ordinal", strategy="uniform"),
    *map(Normalizer, ("l1", "l2", "max")),
    TfidfTransformer(),
    PCA(1),
    make_union(FunctionTransformer(np.arctan), MinMaxScaler(clip=True)),
]
ENCODERS = [
    OneHotEncoder(),
    OneHotEncoder(drop="first", sparse_output=False),
    OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=2),
    OrdinalEncoder(),
    TargetEncoder(cv=2),
]
ON_FIXED_COLUMNS = [
    *((imputer, ["retries"]) for imputer in (*IMPUTERS, KNNImputer())),
    (make_pipeline(SimpleImputer(), SplineTransformer()), ["retries"]),
    (OneHotEncoder(), ["retries", "note"]),
    (TfidfVectorizer(), "note"),
    (FunctionTransformer(np.isinf), ["rate"]),
    (FunctionTransformer(np.clip, kw_args={"a_min": 0, "a_max": 2}), ["rate"]),
]
ON_ALL_FEATURES = [
    *["passthrough"] * 4,
    StandardScaler(),
    PCA(2, whiten=True),
    IncrementalPCA(2),
    TruncatedSVD(2, random_state=0),
    GaussianRandomProjection(3, random_state=0),
    SelectKBest(k=3),
    VarianceThreshold(),
    Normalizer(),
    QuantileTransformer(n_quantiles=10),
]
HEADS = [
    LogisticRegression(C=10),
    LinearSVC(),
    small_mlp(hidden_layer_sizes=(5,)),
    small_mlp(hidden_layer_sizes=(4,), activation="tanh"),
]


def flows(rng, n_rows=40):
    """Counts full of zeros and ties, with missing values and infinite rates."""
    y = np.arange(n_rows) % 2
    X = pd.DataFrame(
        {
            "size": rng.poisson(0.7 + 4 * y).astype(float),
            "errors": rng.poisson(3 - 2.3 * y).astype(float),
            "protocol": np.where(rng.random(n_rows) < 0.5, PROTOCOLS[2], PROTOCOLS[0]),
            "retries": rng.choice([0, 0, 0, 2, np.nan], n_rows),
            "note": np.where(rng.random(n_rows) < 0.3 + 0.4 * y, "reset now", "idle"),
            "rate": rng.choice([0.5, 1, np.inf], n_rows),
        }
    )
    X.loc[:3, "protocol"] = PROTOCOLS[1]
    X.loc[rng.random(n_rows) < 0.1, "errors"] = np.nan
    return X, y


def draw_pipeline(rng):
    def pick(options):
        return clone(options[rng.integers(len(options))], safe=False)

    def numeric():
        steps = [pick(ON_RAW_VALUES), pick(COLUMN_WISE)]
        steps.insert(rng.integers(3), pick(IMPUTERS))
        return make_pipeline(*steps, pick(ON_COMPLETE_ROWS))

    groups = [["size", "errors"]] if rng.random() < 0.5 else [["size"], ["errors"]]
    front = make_column_transformer(
        *((numeric(), group) for group in groups),
        (pick(ENCODERS), ["protocol"]),
        pick(ON_FIXED_COLUMNS),
        sparse_threshold=0,
    )
    return make_pipeline(front, pick(ON_ALL_FEATURES), pick(HEADS))


def brute_force(model, X, y, epsilon, norm, step):
    """Return the rows that stay right under every edit on a grid."""
    ticks = np.arange(-epsilon, epsilon + step / 2, step)
    moves = [m for m in product(ticks, ticks) if np.linalg.norm(m, norm) <= epsilon]
    edits = list(product(moves, [None, PROTOCOLS[0]]))
    edited = X.iloc[np.tile(np.arange(len(X)), len(edits))].reset_index(drop=True)
    edited[["size", "errors"]] += np.repeat([m for m, _ in edits], len(X), axis=0)
    edited[["size", "errors"]] = edited[["size", "errors"]].clip(lower=0)
    edited.loc[np.repeat([bool(p) for _, p in edits], len(X)), "protocol"] = "tcp"
    return (model.predict(edited).reshape(len(edits), -1) == y).all(axis=0)


def bracket(seed):
    """Return the rows that are certified, truly safe, and left by the attack."""
    rng = np.random.default_rng(seed)
    (X, y), model = flows(rng), draw_pipeline(rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of constant columns and slow convergence
        model.fit(X, y)
    norm, is_whole = rng.choice([1, 2, np.inf]), rng.random() < 0.5
    threat = ThreatModel(
        norm=norm,
        bounds=(0, None),
        integer=["size", "errors"] if is_whole else [],
        categories={"protocol": ["tcp"]},
        immutable=["retries", "note", "rate"],
    )
    epsilon = rng.choice([1, 2] if is_whole else [0.5, 1])
    options = {"epsilon": epsilon, "threat": threat}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The gradient vanishes")
        attacked = model.predict(adversarial_examples(model, X, y, **options)) == y
    safe = brute_force(model, X, y, epsilon, norm, 1 if is_whole else 1 / 16)
    # Between the points of a grid, the attack may find what brute force did not.
    safe = safe if is_whole else safe & attacked
    return certify(model, X, y, **options).certified, safe, attacked


@pytest.mark.parametrize("seed", range(12))
def test_certificate_and_attack_bracket_brute_force(seed):
    certified, safe, attacked = bracket(seed)
    assert (certified <= safe).all()
    assert (safe <= attacked).all()
    assert attacked.mean() <= safe.mean() + 0.11
