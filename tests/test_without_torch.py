"""A saved model loads, predicts and exports in a process that cannot import torch."""

import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_acl import (
    AdversarialContrastiveEncoder,
    GradientAttack,
    LabeledKFold,
    LabeledOnly,
    QueryAttack,
    ThreatModel,
    TrainingRecorder,
    make_adversarial_scorer,
    make_gap_scorer,
    robust_refit,
)

from .helpers import orders, orders_preprocessor, pipeline

ROOT = Path(__file__).parents[1]

SERVER = """
import pickle
import sys
from pathlib import Path


class NoTorch:
    def find_spec(self, name, path, target=None):
        if name in ("torch", "skorch"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


sys.meta_path.insert(0, NoTorch())

import joblib
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sklearn_acl

folder, saved = map(Path, sys.argv[1:])
X, probabilities, labels = pickle.loads((folder / "expected").read_bytes())
types = skops.io.get_untrusted_types(file=folder / "skops")
for search in (
    pickle.loads((folder / "pickle").read_bytes()),
    joblib.load(folder / "joblib"),
    skops.io.load(folder / "skops", trusted=types),
):
    assert_allclose(search.predict_proba(X), probabilities)
    assert_array_equal(search.predict(X), labels)
    assert "QueryAttack" in repr(search.scoring)
sklearn_acl.to_onnx(sklearn_acl.forget_training_rows(search), X)

raw = pickle.loads((folder / "raw").read_bytes())
assert_allclose(raw["model"].predict_proba(X), raw["probabilities"])
sklearn_acl.to_onnx(raw["model"], X)

old = pickle.loads((saved / "format_1.pickle").read_bytes())
for encoder, embedding in old["encoders"]:
    head = LogisticRegression().fit(embedding, embedding[:, 0] > embedding[:, 0].mean())
    model = make_pipeline(encoder, head)
    assert_allclose(model.predict_proba(old["X"]), head.predict_proba(embedding))
    sklearn_acl.to_onnx(model, old["X"])

try:
    sklearn_acl.certify(model, old["X"], model.predict(old["X"]), epsilon=0.1)
except ModuleNotFoundError as error:
    print("served without", error.name)
"""


@pytest.fixture
def search():
    """It holds every class that a saved model can name."""
    threat = ThreatModel(scale={"amount": 1, "items": 1, "age": 1, "is_new": 0})
    encoder = AdversarialContrastiveEncoder(
        preprocessor=orders_preprocessor(),
        threat=threat,
        epsilon=0.1,
        max_iter=1,
        random_state=0,
    )
    head = LabeledOnly(FixedThresholdClassifier(LogisticRegression(), threshold=0.6))
    attacker = {"epsilon": 0.1, "threat": threat}
    scoring = {
        "adv_auc": make_adversarial_scorer(attack=QueryAttack(n_queries=1), **attacker),
        "neg_gap": make_gap_scorer(attack=GradientAttack(n_steps=1), **attacker),
    }
    return GridSearchCV(
        make_pipeline(TrainingRecorder(), encoder, head),
        {},
        scoring=scoring,
        refit=robust_refit(1),
        cv=LabeledKFold(2),
    ).fit(*orders(80))


@pytest.mark.filterwarnings("ignore:With so few labelled rows")
@pytest.mark.filterwarnings("ignore:The adversarial training AUC")
def test_todays_and_the_first_releases_models_are_served(search, tmp_path):
    X = orders(seed=1)[0]
    expected = X, search.predict_proba(X), search.predict(X)
    (tmp_path / "expected").write_bytes(pickle.dumps(expected))
    (tmp_path / "pickle").write_bytes(pickle.dumps(search))
    model = pipeline(max_iter=1).fit(*orders())
    raw = {"model": model, "probabilities": model.predict_proba(X)}
    (tmp_path / "raw").write_bytes(pickle.dumps(raw))
    joblib.dump(search, tmp_path / "joblib")
    skops.io.dump(search, tmp_path / "skops")
    command = [sys.executable, "-c", SERVER, tmp_path, ROOT / "tests" / "saved"]
    server = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert server.stdout == "served without torch\n", server.stderr
