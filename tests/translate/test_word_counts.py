"""TfidfTransformer and Normalizer, on sparse counts."""

import tracemalloc
from itertools import combinations_with_replacement

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.feature_extraction.text import (
    CountVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, Normalizer

from sklearn_acl import (
    GradientAttack,
    ThreatModel,
    adversarial_examples,
    certify,
    to_torch,
)

from ..helpers import small_encoder


def counts(n_rows=60, n_words=5):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % 2
    rates = np.where((np.arange(n_words) % 2 == y[:, None]), 10, 1) / n_words
    X = rng.poisson(rates)
    X[0] = 0
    return sparse.csr_matrix(X), y


def added_words(n_words):
    words = range(n_words)
    return ThreatModel(norm=1, integer=words, increase_only=words)


@pytest.mark.parametrize(
    "step",
    [
        TfidfTransformer(),
        TfidfTransformer(norm="l1", smooth_idf=False),
        TfidfTransformer(norm=None, sublinear_tf=True),
        TfidfTransformer(use_idf=False, sublinear_tf=True),
        Normalizer("max"),
        make_pipeline(Binarizer(), TfidfTransformer()),
    ],
    ids=str,
)
def test_added_words_against_every_choice_of_them(step):
    X, y = counts()
    model = make_pipeline(step, LogisticRegression(C=10)).fit(X, y)
    choices = [c for n in range(3) for c in combinations_with_replacement(range(5), n)]
    edited = (X.toarray() + np.bincount(c, minlength=5) for c in choices)
    holds = np.all([model.predict(rows) == y for rows in edited], axis=0)
    options = {"epsilon": 2, "threat": added_words(5)}
    proven = certify(model, X, y, **options).certified
    survives = model.predict(adversarial_examples(model, X, y, **options)) == y
    assert proven.any()
    assert not holds.all()
    assert (proven <= holds).all()
    assert (holds <= survives).all()
    assert survives.mean() <= holds.mean() + 0.05
    rows = X.toarray() / 2
    logits = to_torch(model)(torch.tensor(rows))
    np.testing.assert_allclose(logits[:, 1], model.decision_function(rows), atol=1e-9)


def test_a_wide_vocabulary_needs_no_square_matrix():
    n_words = 5_000
    X, y = counts(4, n_words)
    model = make_pipeline(TfidfTransformer(sublinear_tf=True), LogisticRegression())
    model.fit(X, y)
    threat, attack = added_words(n_words), GradientAttack(n_restarts=0)
    tracemalloc.start()
    moved = adversarial_examples(model, X, y, epsilon=3, threat=threat, attack=attack)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sparse.issparse(moved)
    assert (moved - X).sum(axis=1).max() == 3
    assert peak < 4 * n_words**2


def test_the_encoder_trains_through_tfidf():
    X, y = counts()
    threat = added_words(5)
    encoder = small_encoder(preprocessor=TfidfTransformer(), threat=threat, epsilon=1)
    model = make_pipeline(encoder, LogisticRegression()).fit(X, y)
    moved = adversarial_examples(model, X, y, epsilon=1, threat=threat)
    proven = certify(model, X, y, epsilon=1, threat=threat).accuracy
    assert 0 < proven <= model.score(moved, y)
    assert model.score(moved, y) > 0.7


def test_sublinear_tf_is_not_certified_on_fractions():
    X, y = counts()
    model = make_pipeline(TfidfTransformer(sublinear_tf=True), LogisticRegression())
    threat = ThreatModel(bounds=(0, None))
    with pytest.raises(ValueError, match=r"sublinear_tf.*integer"):
        certify(model.fit(X, y), X, y, epsilon=1, threat=threat)


@pytest.mark.parametrize(
    ("steps", "advice"),
    [
        ([CountVectorizer(), TfidfTransformer()], r"after its CountVectorizer.*\[1:\]"),
        ([TfidfVectorizer()], "CountVectorizer and then TfidfTransformer"),
    ],
)
@pytest.mark.parametrize("container", [list, np.array])
def test_raw_text_is_told_where_to_split(steps, advice, container):
    texts, y = container(["win a prize", "see you soon"] * 3), [1, 0] * 3
    model = make_pipeline(*steps, LogisticRegression()).fit(texts, y)
    with pytest.raises(ValueError, match=advice):
        adversarial_examples(model, texts, y, epsilon=1)
    with pytest.raises(ValueError, match="vectorizer before the encoder"):
        small_encoder(preprocessor=model[:-1]).fit(texts, y)
