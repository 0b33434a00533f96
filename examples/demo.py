"""Tune a robust Pipeline on a raw table, and score it beside an undefended one."""

from pathlib import Path

import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline

from sklearn_acl import (
    AdversarialContrastiveEncoder,
    RobustGridSearchCV,
    ThreatModel,
    generalization_gap,
    make_adversarial_scorer,
    make_gap_scorer,
    robust_refit,
)

X = pd.read_csv(Path(__file__).with_name("payments.csv"))
y = X.pop("fraud")
print(f"Made-up payments, as read_csv gives them:\n\n{X.head(3).to_string()}")
X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)

threat = ThreatModel(scale="std")
attacker = {"epsilon": 0.4, "threat": threat}
print("\nThe attacker moves every number by up to 0.4 standard deviations.")

print("Searching lambda x epsilon by 2-fold cross-validation ...\n")
encoder = AdversarialContrastiveEncoder(threat=threat, random_state=0)
search = RobustGridSearchCV(
    Pipeline([("enc", encoder), ("clf", LogisticRegression())]),
    {"enc__l1_lambda": [1e-4, 1e-2], "enc__epsilon": [0.1, 0.4]},
    scoring={
        "adv_auc": make_adversarial_scorer(**attacker),
        "neg_gap": make_gap_scorer(**attacker),
    },
    refit=robust_refit(max_gap=0.1),
    cv=2,
    error_score="raise",
).fit(X, y)

print(f"{'lambda':>8}{'epsilon':>9}{'adversarial AUC':>17}{'gap':>8}")
results = search.cv_results_
for index, params in enumerate(results["params"]):
    mark = "  <- chosen" if index == search.best_index_ else ""
    print(
        f"{params['enc__l1_lambda']:8g}{params['enc__epsilon']:9g}"
        f"{results['mean_test_adv_auc'][index]:17.3f}"
        f"{-results['mean_test_neg_gap'][index]:8.3f}{mark}"
    )

print("\nThe encoder read the columns as:")
for column, kind in search.best_estimator_["enc"].column_kinds_.items():
    print(f"  {column:17}{kind}")

undefended = clone(search.best_estimator_).set_params(enc__epsilon=0).fit(X, y)
print(f"\n{'Held-out rows':22}{'clean AUC':>10}{'adversarial AUC':>17}{'gap':>8}")
for name, model in {"trained at epsilon 0": undefended, "chosen": search}.items():
    clean = roc_auc_score(y_test, model.decision_function(X_test))
    result = generalization_gap(model, X, y, X_test, y_test, **attacker)
    print(f"{name:22}{clean:10.3f}{result.test_auc:17.3f}{result.gap:8.3f}")
