"""Say where to split a Pipeline that is handed raw text."""

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfVectorizer,
)

from .._typing import TableLike
from .dispatch import steps_of


def check_not_raw_text(
    estimator: BaseEstimator, X: TableLike, *, is_preprocessor: bool = False
) -> None:
    """Refuse a list of documents, since a threat speaks of the columns of a table."""
    if isinstance(X, list | tuple):
        is_text = bool(X) and isinstance(X[0], str | bytes)
    else:
        shape = () if sparse.issparse(X) else getattr(X, "shape", ())
        is_flat = len(shape) == 1 and all(shape)
        is_text = is_flat and isinstance(np.asarray(X)[0], str | bytes)
    if not is_text:
        return
    steps = steps_of(estimator)
    kinds = CountVectorizer | HashingVectorizer
    vectorizer = next((step for step in steps if isinstance(step, kinds)), None)
    if vectorizer is None:
        remedy = "Turn the text into counts first, with a CountVectorizer"
    elif isinstance(vectorizer, TfidfVectorizer):
        remedy = (
            "Replace TfidfVectorizer by CountVectorizer and then TfidfTransformer, "
            "which compute the same, and split the Pipeline between the two"
        )
    else:
        remedy = f"Split the Pipeline after its {type(vectorizer).__name__}"
    outer = [step for _, step in getattr(estimator, "steps", ())]
    holds_it = [any(step is vectorizer for step in steps_of(part)) for part in outer]
    split = 1 + holds_it.index(True) if any(holds_it) else 1
    if is_preprocessor:
        how = "put the vectorizer before the encoder, and only the rest in preprocessor"
    else:
        how = (
            f"pass pipeline[{split}:] as the model and "
            f"pipeline[:{split}].transform(texts) as X"
        )
    raise ValueError(
        f"X is raw text, but a threat edits word counts. {remedy}: {how}. For added "
        "words, use ThreatModel(norm=1) with every column in integer and increase_only."
    )
