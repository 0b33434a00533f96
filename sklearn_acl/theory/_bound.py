"""The paper's uniform bound, for a fitted encoder."""

from dataclasses import dataclass, replace
from math import ceil, hypot, inf, log, log2, prod

import numpy as np

from .._estimators import AdversarialContrastiveEncoder
from .._typing import TableLike
from .._validation import check_count, check_number, check_option
from ._arguments import (
    attack_obstacles,
    attacker_of,
    check_delta,
    check_encoder,
    check_max_norm,
    embedding_of,
    longest_row,
    read_n_negatives,
    read_rows,
    refuse,
    threat_of,
)
from ._theorems import Theorems


@dataclass(frozen=True, kw_only=True)
class GeneralizationBound:
    """What `generalization_bound` returns; its docstring describes each field."""

    gap: float
    vacuous: bool
    plug_in: bool
    delta: float
    n_tuples: int
    n_negatives: int
    weight_norm: float
    feature_bound: float
    loss_bound: float
    log_cover_size: float
    rademacher_constant: float
    printed_rademacher_constant: float
    log_rademacher: float
    log_covering_number: float
    local_log_covering_number: float | None
    fast_rate_order: float | None

    @property
    def relative_gap(self) -> float:
        """`gap` as a multiple of `loss_bound`; from 1 up it says nothing."""
        return self.gap / self.loss_bound

    def __str__(self) -> str:
        verdict = "vacuous" if self.vacuous else "not vacuous"
        caveat = "; plug-in" if self.plug_in else ""
        return (
            f"gap <= {self.gap:.3g}, which is {self.relative_gap:.2g} times the range "
            f"of the loss ({verdict}{caveat})"
        )


def generalization_bound(
    encoder: AdversarialContrastiveEncoder,
    X: TableLike,
    *,
    delta: float = 0.05,
    n_tuples: int | None = None,
    n_negatives: int | None = None,
    p: float = 2,
    max_norm: float | None = None,
    union_bound: bool = False,
    empirical_risk: float | None = None,
) -> GeneralizationBound:
    """Evaluate the paper's bound on population less empirical adversarial risk.

    Expect it to be vacuous by several orders of magnitude: it shows how the gap
    scales, and `risk_certificate` says how large the risk is.

    Parameters
    ----------
    encoder : fitted AdversarialContrastiveEncoder
        It needs ``loss="hinge"`` or ``"logistic"``, no preprocessor, no column maps,
        a threat without categories, `relative` or `derived` and, for an MLP,
        ``fit_intercept=False``. The attacker is the one that it trained against.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The training rows.
    delta : float, default=0.05
        The probability that the bound fails.
    n_tuples : int, default=None
        The paper's n. Its tuples are independent, so the default is as many as `X`
        can fill without using a row twice: ``n_samples // (n_negatives + 2)``. More
        show how the bound would scale, and prove nothing about this fit.
    n_negatives : int, default=None
        The paper's k. By default the encoder's, or 1 if that is None.
    p : float in [1, 2], default=2
        The first layer is measured by the p-norm of the lengths of its rows.
    max_norm : float, default=None
        A bound on the Euclidean length of every possible row. By default the longest
        in `X`, which only estimates it.
    union_bound : bool, default=False
        The theorems fix the norm of the weights before seeing data. If True, pay for
        using the fitted one: round it up to a power of 2, and share `delta` among the
        powers.
    empirical_risk : float, default=None
        The adversarial training risk, for Theorems 3 and 4. By default the last
        epoch's loss, which includes the ℓ1 penalty.

    Returns
    -------
    bound : object with these attributes
        gap : float
            Theorem 2.
        relative_gap : float
            `gap` divided by `loss_bound`.
        vacuous : bool
            Whether `gap` is at least `loss_bound`, and so holds for any model.
        plug_in : bool
            Whether a norm or the attacker's budget was simply read from the data,
            which the theorems do not allow. It is False with `max_norm`,
            `union_bound`, and a budget that is neither "auto" nor scaled by "std".
        delta, n_tuples, n_negatives
            As used.
        weight_norm, feature_bound, loss_bound : float
            The paper's R (for an MLP, the product over layers), Λ and B.
        log_cover_size : float
            ln M, for the M points that cover the attacker's ball at μ = 1/n.
        rademacher_constant : float
            Theorem 5 or 6: the Rademacher complexity is at most this over √(nkM).
        printed_rademacher_constant : float
            The same in the paper's printed shape, for comparison only.
        log_rademacher : float
            The logarithm of that complexity, which itself would underflow.
        log_covering_number : float
            Theorem 1, at μ = 1/n.
        local_log_covering_number : float or None
            Theorem 3, at μ = 1/n and γ = `empirical_risk`. None for the hinge loss,
            which is not self-bounding.
        fast_rate_order : float or None
            Theorem 4 without its hidden constants and logarithms: an order of
            magnitude, and not a bound. None for the hinge loss.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_acl import AdversarialContrastiveEncoder
    >>> X, y = load_iris(return_X_y=True)
    >>> encoder = AdversarialContrastiveEncoder(
    ...     backbone="linear", loss="logistic", n_negatives=3, max_iter=5
    ... ).fit(X, y)
    >>> bound = generalization_bound(encoder, X)
    >>> bound.n_tuples, bound.vacuous
    (30, True)
    """
    check_encoder(encoder)
    refuse(_model_obstacles(encoder) + attack_obstacles(encoder), "Theorems 5 and 6")
    check_delta(delta)
    check_option(union_bound, "union_bound", (True, False))
    risk = encoder.loss_curve_[-1] if empirical_risk is None else empirical_risk
    check_number(risk, "empirical_risk")
    X, k = read_rows(encoder, X), read_n_negatives(encoder, n_negatives)
    if max_norm is not None:
        check_max_norm(max_norm, X)
    theorems = _theorems(
        encoder,
        n=_count_tuples(n_tuples, X.shape[0], k),
        k=k,
        p=p,
        max_norm=longest_row(X) if max_norm is None else float(max_norm),
    )
    theorems, share = _round_up(theorems) if union_bound else (theorems, 1.0)
    plug_in = max_norm is None or not union_bound or _budget_is_fitted(encoder)
    return _report(theorems, theorems.gap(share * delta), delta, float(risk), plug_in)


def _model_obstacles(encoder: AdversarialContrastiveEncoder) -> list[str]:
    obstacles = []
    if encoder.loss_ not in ("hinge", "logistic"):
        obstacles.append(
            f"the {encoder.loss_!r} loss is not one of plain inner products between "
            'rows: use loss="logistic" or loss="hinge"'
        )
    if embedding_of(encoder).maps is not None:
        obstacles.append("the network has column maps: use column_maps=False")
    if len(embedding_of(encoder).layers) > 1 and _has_bias(encoder):
        obstacles.append("the network has biases: use fit_intercept=False")
    return obstacles


def _has_bias(encoder: AdversarialContrastiveEncoder) -> bool:
    return any(bias.any() for _, bias in embedding_of(encoder).layers)


def _budget_is_fitted(encoder: AdversarialContrastiveEncoder) -> bool:
    scale = threat_of(encoder).scale
    return scale == "std" or (encoder.epsilon == "auto" and scale is None)


def _count_tuples(given: int | None, n_rows: int, k: int) -> int:
    if given is not None:
        check_count(given, "n_tuples")
        return int(given)
    if n_rows < k + 2:
        raise ValueError(
            f"A tuple takes n_negatives + 2 = {k + 2} rows, but X has {n_rows}. Pass "
            "all the training rows, or lower n_negatives."
        )
    return n_rows // (k + 2)


def _theorems(
    encoder: AdversarialContrastiveEncoder, *, n: int, k: int, p: float, max_norm: float
) -> Theorems:
    check_number(p, "p")
    if not 1 <= p <= 2:
        raise ValueError(f"p must lie between 1 and 2; got {p!r}.")
    (first, bias), *rest = encoder.layers_
    if _has_bias(encoder):  # a linear bias is the weight of a constant input
        first, max_norm = np.column_stack([first, bias]), hypot(max_norm, 1)
    norms = [np.linalg.norm(np.linalg.norm(first, axis=1), p)]
    norms += [np.linalg.norm(weight) for weight, _ in rest]
    ball = attacker_of(encoder)
    return Theorems(
        loss=encoder.loss_,
        n=n,
        k=k,
        d=ball.dimension,
        widths=tuple(len(weight) for weight, _ in encoder.layers_),
        p=float(p),
        R=prod(map(float, norms)),
        B_x=max_norm,
        B_eps=ball.radius,
    )


def _round_up(theorems: Theorems) -> tuple[Theorems, float]:
    """Return the class with R = 2^j, and its share of δ. The shares sum to 1."""
    j = ceil(log2(max(theorems.R, 1)))
    return replace(theorems, R=2.0**j), 1 / ((j + 1) * (j + 2))


def _report(
    theorems: Theorems, gap: float, delta: float, risk: float, plug_in: bool
) -> GeneralizationBound:
    constant, is_smooth = theorems.rademacher_constant(), theorems.loss == "logistic"
    log_points = log(theorems.n * theorems.k) + theorems.log_cover_size()
    return GeneralizationBound(
        gap=gap,
        vacuous=gap >= theorems.loss_bound,
        plug_in=plug_in,
        delta=delta,
        n_tuples=theorems.n,
        n_negatives=theorems.k,
        weight_norm=theorems.R,
        feature_bound=theorems.feature_bound,
        loss_bound=theorems.loss_bound,
        log_cover_size=theorems.log_cover_size(),
        rademacher_constant=constant,
        printed_rademacher_constant=theorems.printed_rademacher_constant(),
        log_rademacher=log(constant) - log_points / 2 if constant else -inf,
        log_covering_number=theorems.log_covering_number(),
        local_log_covering_number=(
            theorems.local_log_covering_number(risk) if is_smooth else None
        ),
        fast_rate_order=theorems.fast_rate_order(risk) if is_smooth else None,
    )
