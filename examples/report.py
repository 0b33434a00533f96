"""Put an attack and a certificate side by side, as a report and as two plots.

Give it a directory to save the report and the plots there.
"""

import sys
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_acl import (
    AdversarialContrastiveEncoder,
    GapDisplay,
    RobustnessCurveDisplay,
    ThreatModel,
    make_gap_scorer,
    robustness_report,
)

data = load_breast_cancer()
X_train, X_test, y_train, y_test = train_test_split(
    data.data, data.target_names[data.target], stratify=data.target, random_state=0
)
threat = ThreatModel(scale="std")
encoder = AdversarialContrastiveEncoder(epsilon=0.4, threat=threat, random_state=0)
models = {
    "Logistic regression": make_pipeline(StandardScaler(), LogisticRegression()),
    "With the encoder": Pipeline([("enc", encoder), ("clf", LogisticRegression())]),
}
for model in models.values():
    model.fit(X_train, y_train)

report = robustness_report(models, X_test, y_test, epsilons=[0.2, 0.4], threat=threat)
print(report)

if len(sys.argv) == 2:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    report.to_html(folder / "report.html")

    epsilons, ax = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6], None
    for name, model in models.items():
        ax = RobustnessCurveDisplay.from_estimator(
            model, X_test, y_test, epsilons=epsilons, threat=threat, name=name, ax=ax
        ).ax_
    ax.figure.savefig(folder / "robustness_curve.png")

    search = GridSearchCV(
        models["With the encoder"].set_params(enc__max_iter=30),
        {"enc__l1_lambda": [0, 1e-3, 1e-2], "enc__epsilon": [0.1, 0.4]},
        scoring=make_gap_scorer(epsilon=0.4, threat=threat),
        refit=False,
        cv=3,
        error_score="raise",
    ).fit(X_train, y_train)
    display = GapDisplay.from_search(
        search, "enc__l1_lambda", line_param="enc__epsilon"
    )
    display.figure_.savefig(folder / "gap_display.png")
