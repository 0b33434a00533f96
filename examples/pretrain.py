"""Train the encoder once, without labels, and reuse it for two tasks."""

from sklearn.datasets import load_digits
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from sklearn_acl import (
    AdversarialContrastiveEncoder,
    ThreatModel,
    make_adversarial_scorer,
)

X, digits = load_digits(return_X_y=True)  # pixels run from 0 to 16
X_train, X_test, digits_train, digits_test = train_test_split(
    X, digits, test_size=300, stratify=digits, random_state=0
)
attacker = {"epsilon": 2, "threat": ThreatModel(bounds=(0, 16))}
encoder = AdversarialContrastiveEncoder(**attacker, random_state=0).fit(X_train)

tasks = {
    "which digit": (digits_train, digits_test),
    "odd or even": (digits_train % 2, digits_test % 2),
}
attacked = make_adversarial_scorer("accuracy", **attacker)
for task, (y_train, y_test) in tasks.items():
    # A frozen step ignores fit, so only the head learns.
    fronts = {"pixels": MaxAbsScaler(), "embedding": FrozenEstimator(encoder)}
    for name, front in fronts.items():
        model = make_pipeline(front, LogisticRegression(max_iter=1000))
        model.fit(X_train, y_train)
        print(
            f"{task}, {name}: clean accuracy {model.score(X_test, y_test):.3f}, "
            f"under attack {attacked(model, X_test, y_test):.3f}"
        )
