"""Put other classifiers after the default encoder.

    python -m benchmarks.heads --data-dir DIR

A row counts as robust if it survives both the package's default attack and a long
search by queries. The encoder is the same for every head, whose settings are default.
"""

import argparse

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from benchmarks.datasets import STANDARD_SETS, make_task
from benchmarks.robustness import default_encoder, means_table, print_table
from benchmarks.runner import one_seed_parser
from sklearn_acl import QueryAttack, adversarial_examples


def measure(name: str, args: argparse.Namespace) -> list[dict[str, object]]:
    task = make_task(name, args.data_dir, seed=args.seed)
    encoder = default_encoder(task, args.seed)
    embedded = encoder.fit_transform(task.X_train, task.y_train)
    heads = {
        "logistic": LogisticRegression(),
        "k-NN": KNeighborsClassifier(),
        "forest": RandomForestClassifier(random_state=args.seed),
        "boosting": HistGradientBoostingClassifier(random_state=args.seed),
        "SVC": SVC(),
    }
    X, y, rows = task.X_test[: args.rows], task.y_test[: args.rows], []
    attacker = {"epsilon": task.epsilon, "threat": encoder.threat}
    for head, classifier in heads.items():
        model = make_pipeline(encoder, classifier.fit(embedded, task.y_train))
        holds = model.predict(adversarial_examples(model, X, y, **attacker)) == y
        queried = adversarial_examples(
            model,
            X[holds],
            y[holds],
            attack=QueryAttack(n_queries=args.queries),
            **attacker,
        )
        n_robust = int((model.predict(queried) == y[holds]).sum())
        figures = {
            "clean": model.score(task.X_test, task.y_test),
            "robust": n_robust / len(y),
            "found by queries alone": (holds.sum() - n_robust) / len(y),
        }
        rows.append({"set": name, "model": head, **figures})
        print(*rows[-1].values(), flush=True)
    return rows


def main() -> None:
    parser = one_seed_parser(__doc__, STANDARD_SETS, n_rows=200)
    parser.add_argument("--queries", type=int, default=1000, help="for each row")
    args = parser.parse_args()
    runs = pd.DataFrame(row for name in args.sets for row in measure(name, args))
    runs = pd.concat([runs, runs.assign(set="Mean")])
    for columns in (["clean", "robust"], ["found by queries alone"]):
        print_table(" / ".join(columns), "Data", means_table(runs, columns))


if __name__ == "__main__":
    main()
