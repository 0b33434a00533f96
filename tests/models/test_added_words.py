"""Attacks and certificates for added words, against every edit of a tiny vocabulary."""

from itertools import combinations_with_replacement, product

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_acl import ThreatModel, adversarial_examples, certify
from sklearn_acl._models.network.relaxation.crown import Relaxation
from sklearn_acl._models.read import read_model
from sklearn_acl._models.task import AttackTask

from ..helpers import small_encoder

WORDS = np.array(["cash", "free", "home", "lunch", "prize", "soon", "win"])
ALL = range(len(WORDS))
ADDED = ThreatModel(norm=1, integer=ALL, increase_only=ALL)


@pytest.fixture(scope="module")
def messages():
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    is_spammy = np.isin(WORDS, ["cash", "free", "prize", "win"])
    counts = rng.poisson(np.where(is_spammy == y[:, None], 2.5, 0.5))
    counts[0] = 0
    texts = [" ".join(WORDS.repeat(row)) for row in counts]
    vectorizer = CountVectorizer().fit(texts)
    return texts, vectorizer, vectorizer.transform(texts), y


def margins(model, X, y):
    return model.decision_function(X) * (2 * y - 1)


def worst_margins(model, messages, budget):
    """Append every choice of words to the raw text, repeats included."""
    texts, vectorizer, _, y = messages
    suffixes = combinations_with_replacement(["unknown", *WORDS], budget)
    edited = [" ".join([text, *words]) for words in suffixes for text in texts]
    found = margins(model, vectorizer.transform(edited), np.resize(y, len(edited)))
    return found.reshape(-1, len(y)).min(axis=0)


@pytest.mark.parametrize(
    ("sublinear_tf", "has_encoder"), [(False, False), (True, False), (False, True)]
)
def test_attack_and_certificate_bracket_appended_text(
    messages, sublinear_tf, has_encoder
):
    *_, X, y = messages
    step = TfidfTransformer(sublinear_tf=sublinear_tf)
    if has_encoder:
        step = small_encoder(preprocessor=step, threat=ADDED, epsilon=2)
    model = make_pipeline(step, LogisticRegression(C=10)).fit(X, y)
    worst = worst_margins(model, messages, 2)
    moved = adversarial_examples(model, X, y, epsilon=2, threat=ADDED)
    np.testing.assert_allclose(margins(model, moved, y), worst, atol=1e-5)
    proven = certify(model, X, y, epsilon=2, threat=ADDED).certified
    assert 0 < proven.sum() < len(y)
    assert (worst[proven] > 0).all()
    assert has_encoder or proven.sum() >= (worst > 0).sum() - 1


@pytest.mark.filterwarnings("ignore:TreeAttack left")
@pytest.mark.parametrize("is_dense", [False, True])
def test_trees_after_tfidf_meet_the_worst_appended_text(messages, is_dense):
    *_, X, y = messages
    trees = GradientBoostingClassifier(n_estimators=10, random_state=0)
    model = make_pipeline(TfidfTransformer(), trees).fit(X, y)
    rows = X.toarray() if is_dense else X
    moved = adversarial_examples(model, rows, y, epsilon=3, threat=ADDED)
    added = sparse.csr_matrix(moved) - X
    assert added.min() == 0
    assert added.sum(axis=1).max() <= 3
    assert sparse.issparse(moved) != is_dense
    worst = worst_margins(model, messages, 3)
    np.testing.assert_allclose(margins(model, moved, y), worst, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "fields", "epsilon"),
    [
        ({}, {"increase_only": ALL}, 3),
        ({"sublinear_tf": True}, {"increase_only": ALL}, 3.5),
        ({"norm": "l1"}, {"bounds": (0, None), "immutable": [1]}, 2),
        ({"sublinear_tf": True}, {"bounds": (0, 3)}, 2),
    ],
)
def test_bounds_on_any_direction_are_sound_and_close(
    messages, options, fields, epsilon
):
    *_, X, y = messages
    threat = ThreatModel(norm=1, integer=ALL, **fields)
    model = make_pipeline(TfidfTransformer(**options), LogisticRegression()).fit(X, y)
    budget, cells = int(epsilon), X.toarray()
    signed = [sign * np.eye(len(WORDS))[j] for sign, j in product((1, -1, 0), ALL)]
    choices = combinations_with_replacement(signed, budget)
    moves = np.unique([sum(choice) for choice in choices], axis=0)
    moves = moves[~moves[:, fields.get("immutable", [])].any(axis=1)]
    moves = moves[(moves >= 0).all(axis=1) | ("bounds" in fields)]
    edited = cells + moves[:, None]
    highest = np.maximum(cells, fields.get("bounds", (0, None))[1] or np.inf)
    is_legal = ((edited >= 0) & (edited <= highest)).all(axis=2)
    features = model[0].transform(edited.clip(min=0).reshape(-1, len(WORDS)))
    for direction in np.random.default_rng(1).normal(size=(2, len(WORDS))):
        model[-1].coef_, model[-1].intercept_ = direction[None], np.zeros(1)
        read = read_model(AttackTask(model, X, y, epsilon, threat))
        (chunk,) = read.task.chunks()
        second = torch.tensor([[-1.0, 1.0]], dtype=torch.float64).expand(len(y), -1)
        relaxation = Relaxation(read.around(chunk), chunk.region)
        bound = relaxation.lowest(torch.arange(len(y)), second).numpy()
        values = (features @ direction).reshape(is_legal.shape)
        least = values.min(axis=0, where=is_legal, initial=np.inf)
        assert (bound <= least + 1e-9).all()
        assert np.median(least - bound) < 0.02


def test_a_wide_table_trains_on_the_attacked_class_alone(messages):
    *_, X, y = messages
    X = sparse.hstack([X, sparse.csr_matrix((len(y), 600))], format="csr")
    words = range(X.shape[1])
    threat = ThreatModel(norm=1, integer=words, increase_only=words, classes=[1])
    recalls = []
    for epsilon in (0, 4):
        encoder = small_encoder(
            preprocessor=TfidfTransformer(), threat=threat, epsilon=epsilon
        )
        model = make_pipeline(encoder, LogisticRegression()).fit(X, y)
        edits = np.pad(4 * np.eye(len(WORDS)), [(0, 0), (0, 600)])
        caught = [model.predict(X[y == 1].toarray() + edit) for edit in edits]
        recalls.append(np.all(caught, axis=0).mean())
    assert recalls[1] > recalls[0]
