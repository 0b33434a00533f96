"""Defend a table of counts, strings and gaps against a fraudster with limits.

The orders are made up, so that this runs offline. It needs pandas.
"""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from sklearn_acl import (
    AdversarialContrastiveEncoder,
    ThreatModel,
    adversarial_examples,
    make_adversarial_scorer,
)

rng = np.random.default_rng(0)
is_fraud = rng.random(2000) < 0.3
X = pd.DataFrame(
    {
        "amount": rng.lognormal(3 + 0.8 * is_fraud, 0.7).round(2),
        "pages_viewed": rng.poisson(np.where(is_fraud, 2, 6)),
        "account_days": rng.exponential(np.where(is_fraud, 40, 400)).round(),
        "browser": np.where(
            rng.random(2000) < 0.1 + 0.7 * is_fraud, "script", "desktop"
        ),
    }
)
X.loc[rng.random(2000) < 0.1, "account_days"] = np.nan
y = np.where(is_fraud, "fraud", "honest")
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

threat = ThreatModel(
    classes=["fraud"],  # honest customers edit nothing
    scale={"amount": 10, "pages_viewed": 6},  # at epsilon = 1
    bounds=(0, None),
    immutable=["account_days"],
    integer=["pages_viewed"],
    increase_only=["pages_viewed"],
    decrease_only=["amount"],
    categories={"browser": ["desktop"]},
)
numbers = make_pipeline(
    SimpleImputer(), FunctionTransformer(np.log1p), StandardScaler()
)
columns = make_column_transformer(
    (numbers, ["amount", "pages_viewed", "account_days"]),
    (OneHotEncoder(), ["browser"]),
)

encoder = AdversarialContrastiveEncoder(
    preprocessor=columns, epsilon=1, threat=threat, random_state=0
)
defended = make_pipeline(encoder, LogisticRegression())
models = {
    "logistic regression": make_pipeline(columns, LogisticRegression()),
    "gradient boosting": make_pipeline(
        columns, HistGradientBoostingClassifier(random_state=0)
    ),
    "encoder": defended,
}
attacked = make_adversarial_scorer("accuracy", epsilon=1, threat=threat)
for name, model in models.items():
    model.fit(X_train, y_train)
    print(
        f"{name:20} clean accuracy {model.score(X_test, y_test):.3f}, "
        f"under attack {attacked(model, X_test, y_test):.3f}"
    )

edited = adversarial_examples(defended, X_test, y_test, epsilon=1, threat=threat)
print("\nThree fraudulent orders:", X_test[y_test == "fraud"].head(3), sep="\n")
print(
    "\nThe same, as the fraudster edits them:",
    edited[y_test == "fraud"].head(3),
    sep="\n",
)
