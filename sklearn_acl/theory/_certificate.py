"""A held-out upper bound on the adversarial contrastive risk."""

from dataclasses import dataclass
from math import inf, sqrt

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_consistent_length

from .._data.labels import split_labels
from .._estimators import AdversarialContrastiveEncoder
from .._memory import map_batches
from .._typing import RandomStateLike, TableLike
from .._validation import check_number, check_option, draw_seed
from ._arguments import (
    attack_obstacles,
    attacker_of,
    check_delta,
    check_encoder,
    check_max_norm,
    embedding_of,
    read_n_negatives,
    read_rows,
    refuse,
)
from ._confidence import INEQUALITIES
from ._losses import loss_at, tuple_losses
from ._margins import TupleMargins
from ._tuples import Tuples, tuples_by_class, tuples_by_view

_STANDARD_ERRORS = 4  # by which two samples must share more rows than chance gives


@dataclass(frozen=True, kw_only=True)
class RiskCertificate:
    """What `risk_certificate` returns; its docstring describes each field."""

    upper_bound: float
    empirical_risk: float
    constant_risk: float
    vacuous: bool
    loss: str
    loss_bound: float
    capped: bool
    delta: float
    n_tuples: int
    n_negatives: int

    def __str__(self) -> str:
        cap = f" (capped at {self.loss_bound:.3g})" if self.capped else ""
        verdict = ", which is vacuous" if self.vacuous else ""
        return (
            f"{self.loss} risk{cap} <= {self.upper_bound:.3g} with probability "
            f"{1 - self.delta:g}{verdict}; a constant encoder has "
            f"{self.constant_risk:.3g}"
        )


def risk_certificate(
    encoder: AdversarialContrastiveEncoder,
    X: TableLike,
    y: ArrayLike | None = None,
    *,
    delta: float = 0.05,
    n_negatives: int | None = None,
    inequality: str = "bernstein",
    max_norm: float | None = None,
    max_loss: float | None = None,
    random_state: RandomStateLike = 0,
) -> RiskCertificate:
    """Bound an encoder's adversarial contrastive risk, from rows that it never saw.

    The rows are split into independent tuples. Each tuple's loss is bounded against
    every attack, not only those that PGD finds, and a concentration inequality turns
    the mean into a bound on the risk. The first step is exact for a linear encoder
    with the hinge loss; for an MLP it loosens as ε and the depth grow.

    Parameters
    ----------
    encoder : fitted AdversarialContrastiveEncoder
        It must have no preprocessor, and a threat without categories, `relative` or
        `derived`. The attacker and the loss are those that it trained with, except
        that the block loss is certified in a pairwise form, as the "nt_xent" loss of
        the encoder's output.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Independent rows that played no part in fitting or choosing the encoder. It is
        an error if more of them than chance explains are among the training rows that
        the encoder keeps. A saved or copied encoder keeps none, and cannot check this.
    y : array-like of shape (n_samples,), default=None
        With labels, a positive shares its anchor's class and a negative does not; the
        risk is that at the tuples' class proportions, which are drawn from those of
        `y`. Without, both are made by the encoder's `positives`: a callable must treat
        each row on its own, and "neighbors" and "corruption" draw on a pool of a
        third of `X`, or 10,000 rows if that is fewer. The pool is set aside, and the
        risk is conditional on it.
    delta : float, default=0.05
        The probability that the bound fails. Divide it among the encoders, settings
        and seeds that you compare.
    n_negatives : int, default=None
        Negatives per tuple. By default the encoder's, or 1 if that is None.
    inequality : {"bernstein", "hoeffding"}, default="bernstein"
        Choose it before seeing either result. Hoeffding's suits few tuples.
    max_norm : float, default=None
        A bound on the Euclidean length of every possible row, known beforehand. Without
        `y` it must bound the positives too, and a corrupted row can be longer than any
        real one. The hinge and logistic losses have no upper limit without it.
    max_loss : float, default=None
        Certify the loss capped at this value. With neither `max_norm` nor `max_loss`,
        an unlimited loss is capped at the most that it can be on rows no longer than
        the training rows.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the sampling of tuples.

    Returns
    -------
    certificate : object with these attributes
        upper_bound : float
            The risk is at most this, with probability 1 - `delta`.
        empirical_risk : float
            The mean over the tuples of their bounded losses.
        constant_risk : float
            The risk of mapping every row to one point: the figure to beat.
        vacuous : bool
            Whether `upper_bound` is at least `loss_bound`, and so holds for any model.
        loss : {"hinge", "logistic", "nt_xent"}
        loss_bound : float
            The upper limit of the loss.
        capped : bool
            Whether that limit is a cap, so that the risk is of the capped loss.
        delta, n_tuples, n_negatives
            As used.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from sklearn_acl import AdversarialContrastiveEncoder
    >>> X, y = make_blobs(3000, centers=[[-3, 0], [3, 0]], random_state=0)
    >>> encoder = AdversarialContrastiveEncoder(
    ...     backbone="linear", loss="nt_xent", max_iter=10, random_state=0
    ... ).fit(X[:500], y[:500])
    >>> certificate = risk_certificate(encoder, X[500:], y[500:])
    >>> certificate.upper_bound < certificate.constant_risk / 2
    True
    """
    check_encoder(encoder)
    refuse(attack_obstacles(encoder), "the certificate")
    check_delta(delta)
    check_option(inequality, "inequality", INEQUALITIES)
    X, k = read_rows(encoder, X), read_n_negatives(encoder, n_negatives)
    _check_held_out(encoder, X)
    tuples = _sample_tuples(
        encoder, X, y, k, np.random.default_rng(draw_seed(random_state))
    )
    if max_norm is not None:
        check_max_norm(max_norm, X)
    loss = encoder.loss_ if encoder.loss_ in ("hinge", "logistic") else "nt_xent"
    temperature = encoder.temperature if loss == "nt_xent" else None
    margins = TupleMargins(embedding_of(encoder), attacker_of(encoder), temperature)
    limit, capped = _loss_limit(encoder, margins, loss, k, max_norm, max_loss)
    losses = tuple_losses(loss, _lowest_margins(margins, tuples, max_norm)).clip(
        max=limit
    )
    upper_bound = INEQUALITIES[inequality](losses, limit, delta)
    return RiskCertificate(
        upper_bound=upper_bound,
        empirical_risk=float(losses.mean()),
        constant_risk=min(loss_at(loss, 0, k), limit),
        vacuous=upper_bound >= limit,
        loss=loss,
        loss_bound=limit,
        capped=capped,
        delta=delta,
        n_tuples=len(losses),
        n_negatives=k,
    )


def _sample_tuples(
    encoder: AdversarialContrastiveEncoder,
    X: TableLike,
    y: ArrayLike | None,
    k: int,
    rng: np.random.Generator,
) -> Tuples:
    if y is not None:
        labeled, y = split_labels(y, encoder.unlabeled)
        check_consistent_length(X, labeled)
        tuples = tuples_by_class(X, np.flatnonzero(labeled), y, k, rng)
    elif encoder.positives_ == "labels":
        raise ValueError(
            "This encoder's positives are rows of one class, so pass the labels as y."
        )
    else:
        budget = encoder.epsilon_ if encoder.standardize else None
        tuples = tuples_by_view(X, encoder.positives_, k, budget, rng)
    if len(tuples.members) < 2:
        raise ValueError(
            f"These rows fill only {len(tuples.members)} tuples with n_negatives={k}, "
            "and 2 are needed. Pass more rows, of every class, or lower n_negatives."
        )
    return tuples


def _lowest_margins(
    margins: TupleMargins, tuples: Tuples, max_norm: float | None
) -> np.ndarray:
    bounds = []
    for batch in tuples.batches():
        if max_norm is not None and tuples.view is not None:
            check_max_norm(max_norm, batch.reshape(-1, batch.shape[2]), "view of a row")
        bounds.append(margins.lowest(batch))
    return np.vstack(bounds)


def _loss_limit(
    encoder: AdversarialContrastiveEncoder,
    margins: TupleMargins,
    loss: str,
    k: int,
    max_norm: float | None,
    max_loss: float | None,
) -> tuple[float, bool]:
    """Return the loss's limit, and whether it is a cap. It must not depend on X."""
    limit = inf
    if loss == "nt_xent" or max_norm is not None:
        limit = loss_at(loss, margins.floor(max_norm or 0), k)
    if max_loss is not None:
        check_number(max_loss, "max_loss", positive=True)
        return min(limit, float(max_loss)), bool(max_loss < limit)
    if limit < inf:
        return limit, False
    if (longest := getattr(encoder, "_longest_row_", None)) is None:
        raise ValueError(
            f"The {loss} loss has no upper limit, and the encoder does not know how "
            "long its rows were. Pass max_norm, a bound on the length of any row, or "
            "max_loss."
        )
    return loss_at(loss, margins.floor(longest), k), True


def _check_held_out(encoder: AdversarialContrastiveEncoder, X: TableLike) -> None:
    """Compare rows by a random projection, which suits sparse and dense ones alike."""
    samples, labeled = [getattr(encoder, "_seen_rows_", None)], encoder.reference_rows_
    if labeled is not None and labeled.weights is None:  # else some classes are thinned
        samples.append(labeled.X)
    direction = np.random.default_rng(0).normal(size=X.shape[1])
    ours = np.sort(_fingerprints(X, direction))
    for rows in (rows for rows in samples if rows is not None):
        kept = np.sort(_fingerprints(check_array(rows, accept_sparse="csr"), direction))
        if np.array_equal(ours, kept) or _overlap(ours, kept) or _overlap(kept, ours):
            raise ValueError(
                "X holds rows that the encoder was trained on, on which the "
                "certificate is not valid. Pass only rows that were held out."
            )


def _overlap(rows: np.ndarray, others: np.ndarray) -> bool:
    """Whether more rows are among `others` than independent ones would be.

    Discrete data repeats rows by chance: as often as `others` repeat each other.
    """
    counts = np.unique(others, return_counts=True)[1]
    chance = min((counts[counts > 1].sum() + 1) / len(others), 1)
    error = sqrt(chance * (1 - chance) * (1 / len(rows) + 2 / len(others)))
    n_shared = np.isin(rows, others).sum() - 2  # any two may be a coincidence
    return bool(n_shared / len(rows) > chance + _STANDARD_ERRORS * error)


def _fingerprints(X: TableLike, direction: np.ndarray) -> np.ndarray:
    """Drop the last bits of each product, which depend on the order of its sum."""
    projections = np.concatenate(map_batches(lambda rows: rows @ direction, X))
    mantissas, exponents = np.frexp(projections)
    return np.ldexp(mantissas.round(12), exponents)
