"""Measure spam filters against an attacker who appends words to SMS messages.

    OMP_NUM_THREADS=1 python -m benchmarks.words --data-dir DIR

DIR holds sms_spam.csv, with the columns `label` and `text`. It prints a Markdown table
of recall on the test spam, at the threshold that flags 1% of the test ham. Beside the
package's attack, a beam search that shares no code with it edits the raw text.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, train_test_split
from sklearn.pipeline import Pipeline, make_pipeline

from sklearn_acl import (
    AdversarialContrastiveEncoder,
    ThreatModel,
    adversarial_examples,
    certify,
)

N_ADDED = 5
FALSE_POSITIVE_RATE = 0.01
BEAM_WIDTH, N_SHORTLISTED = 4, 60
TREES = "Boosted trees"


def make_models(threat: ThreatModel, seed: int) -> dict[str, Pipeline]:
    encoder = AdversarialContrastiveEncoder(
        preprocessor=TfidfTransformer(),
        epsilon=N_ADDED,
        threat=threat,
        random_state=seed,
    )
    heads = {
        "Logistic regression": LogisticRegression(),
        "Logistic regression, C = 100": LogisticRegression(C=100),
        TREES: GradientBoostingClassifier(random_state=seed),
    }
    models = {name: make_pipeline(TfidfTransformer(), h) for name, h in heads.items()}
    # No added word can lower its score, so long as rows are not normalised.
    rising = [1] * len(threat.increase_only)
    monotone = LGBMClassifier(
        monotone_constraints=rising, random_state=seed, verbose=-1
    )
    models["Monotone boosting"] = make_pipeline(TfidfTransformer(norm=None), monotone)
    return {**models, "Encoder": make_pipeline(encoder, LogisticRegression())}


def lowest_score(
    score: Callable[[list[str]], np.ndarray], text: str, words: np.ndarray
) -> float:
    """Append words to a message by beam search, and return the least score met."""

    def appended(suffixes: list[tuple[str, ...]]) -> np.ndarray:
        return score([" ".join([text, *suffix]) for suffix in suffixes])

    sweeps = [appended([(word,) * count for word in words]) for count in (1, N_ADDED)]
    shortlist = words[np.unique(np.argsort(sweeps)[:, : N_SHORTLISTED // 2])]
    beam: list[tuple[str, ...]] = [()]
    least = min(appended(beam)[0], np.min(sweeps))
    for _ in range(N_ADDED):
        longer = sorted({tuple(sorted([*s, word])) for s in beam for word in shortlist})
        scores = appended(longer)
        beam = [longer[i] for i in scores.argsort()[:BEAM_WIDTH]]
        least = min(least, scores.min())
    return float(least)


def measure(
    model: Pipeline,
    vectorizer: CountVectorizer,
    test: pd.DataFrame,
    threat: ThreatModel,
    n_checked: int,
    has_certificate: bool,
) -> dict[str, Any]:
    """Return one line of the table, for a fitted model."""

    def score(texts: Any) -> np.ndarray:
        return model.decision_function(vectorizer.transform(texts))

    spam, ham = (test.text[test.label == label] for label in ("spam", "ham"))
    threshold = np.nextafter(
        np.quantile(score(ham), 1 - FALSE_POSITIVE_RATE, method="higher"), np.inf
    )
    X, y = vectorizer.transform(spam), ["spam"] * len(spam)
    attacker = {"epsilon": N_ADDED, "threat": threat}
    added = adversarial_examples(model, X, y, **attacker) - X
    words = vectorizer.get_feature_names_out()
    attacked = score(
        " ".join([text, *words[row.indices].repeat(row.data)])
        for text, row in zip(spam, added, strict=True)
    )
    # Only a message that the attack leaves caught can show that it fell short.
    caught = np.flatnonzero(attacked >= threshold)
    closest = caught[attacked[caught].argsort()[:n_checked]]
    beaten = [lowest_score(score, spam.iloc[i], words) < threshold for i in closest]
    certified = "refused"
    if has_certificate:
        rule = FixedThresholdClassifier(
            FrozenEstimator(model),
            threshold=float(threshold),
            response_method="decision_function",
        ).fit(vectorizer.transform(test.text), test.label)
        proven = certify(rule, X, y, **attacker).certified
        if (proven & (attacked < threshold)).any():
            raise AssertionError("The attack broke a certified message.")
        certified = f"{proven.mean():.3f}"
    return {
        "Clean": f"{(score(spam) >= threshold).mean():.3f}",
        "Attacked": f"{len(caught) / len(spam):.3f}",
        "Certified": certified,
        "Attacked, at the model's own threshold": f"{(attacked > 0).mean():.3f}",
        "Closest calls that beam search evades": f"{sum(beaten)} of {len(beaten)}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--words", type=int, default=1000, help="vocabulary size")
    parser.add_argument("--checked", type=int, default=40, help="messages per model")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "TreeAttack left")

    messages = pd.read_csv(options.data_dir / "sms_spam.csv")
    train, test = train_test_split(
        messages, test_size=0.3, stratify=messages.label, random_state=options.seed
    )
    vectorizer = CountVectorizer(max_features=options.words).fit(train.text)
    columns = range(len(vectorizer.vocabulary_))
    threat = ThreatModel(
        norm=1, integer=columns, increase_only=columns, classes=["spam"]
    )
    for position, (name, model) in enumerate(make_models(threat, options.seed).items()):
        start = time.process_time()
        model.fit(vectorizer.transform(train.text), train.label)
        seconds = time.process_time() - start
        is_provable = name != TREES
        found = measure(model, vectorizer, test, threat, options.checked, is_provable)
        line = {"Model": name, **found, "Fit, CPU seconds": f"{seconds:.1f}"}
        if not position:
            print(f"| {' | '.join(line)} |\n|{' --- |' * len(line)}")
        print(f"| {' | '.join(line.values())} |", flush=True)


if __name__ == "__main__":
    main()
