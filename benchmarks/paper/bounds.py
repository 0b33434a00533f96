"""Evaluate both bounds on Spambase, for each kind of encoder."""

import argparse
from pathlib import Path

from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from sklearn_acl import AdversarialContrastiveEncoder
from sklearn_acl.theory import generalization_bound, risk_certificate

from .data import load

SHARED = {"epsilon": 0.05, "n_negatives": 1, "max_iter": 20, "random_state": 0}
ENCODERS = {
    "Linear, logistic": {"backbone": "linear", "loss": "logistic"},
    "MLP without biases, logistic": {"loss": "logistic", "fit_intercept": False},
    "Linear without biases, NT-Xent": {
        "backbone": "linear",
        "loss": "nt_xent",
        "fit_intercept": False,
    },
    "MLP without biases, NT-Xent": {"loss": "nt_xent", "fit_intercept": False},
    "The default: block loss and column maps": {},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="holds spambase.npz")
    X, y = load("spambase", parser.parse_args().data_dir)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.5, random_state=0)
    scaler = StandardScaler().fit(X)
    X, X_test = scaler.transform(X), scaler.transform(X_test)
    for name, params in ENCODERS.items():
        encoder = AdversarialContrastiveEncoder(**SHARED, **params).fit(X, y)
        certificate = risk_certificate(encoder, X_test, y_test)
        print(f"{name}, on {certificate.n_tuples} tuples\n  {certificate}")
        if encoder.loss_ == "logistic":
            print(f"  {risk_certificate(encoder, X_test, y_test, max_loss=2)}")
            print(f"  {generalization_bound(encoder, X)}")


if __name__ == "__main__":
    main()
