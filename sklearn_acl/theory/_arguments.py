"""Read the arguments that both bounds take."""

from typing import Any

from sklearn.utils.extmath import row_norms
from sklearn.utils.validation import check_is_fitted, validate_data

from .._estimators import AdversarialContrastiveEncoder
from .._exceptions import UnsupportedError
from .._memory import map_batches
from .._threat import ThreatModel
from .._training import Embedding
from .._typing import TableLike
from .._validation import check_count, check_number
from ._attacker import Attacker


def check_encoder(encoder: object) -> None:
    if not isinstance(encoder, AdversarialContrastiveEncoder):
        raise ValueError(
            "encoder must be a fitted AdversarialContrastiveEncoder; got "
            f"{type(encoder).__name__}. From a Pipeline, pass that step and its input."
        )
    check_is_fitted(encoder)
    if embedding_of(encoder).module is not None:
        raise UnsupportedError(
            "The encoder's backbone is a torch module, which has no bound.",
            'Use backbone="mlp" or "linear".',
        )


def embedding_of(encoder: AdversarialContrastiveEncoder) -> Embedding:
    """Return the fitted network, without any scaling to unit length."""
    return encoder._embedding()._replace(normalize=False)


def threat_of(encoder: AdversarialContrastiveEncoder) -> ThreatModel:
    return encoder.threat or ThreatModel()


def attacker_of(encoder: AdversarialContrastiveEncoder) -> Attacker:
    return Attacker(encoder.epsilon_, threat_of(encoder).norm)


def attack_obstacles(encoder: AdversarialContrastiveEncoder) -> list[str]:
    """List what keeps the attacker from being a ball around the first layer's input."""
    threat, obstacles = threat_of(encoder), []
    if encoder.preprocessor_ is not None:
        obstacles.append(
            "the attack must act on the first layer's own input: transform X first, "
            "and use preprocessor=None"
        )
    switches = threat.categories or threat.one_hot or threat.fill or threat.blank
    if switches and threat.max_category_changes != 0:
        obstacles.append(
            "switching a category is not a move within a ball: use a threat without "
            "categories and one_hot, fill and blank"
        )
    if threat.relative or threat.derived:
        obstacles.append(
            "every row must be attacked within the same ball: use a threat without "
            "relative and derived"
        )
    return obstacles


def refuse(obstacles: list[str], bound: str) -> None:
    """Name every obstacle at once, since each costs the user another fit."""
    if obstacles:
        listed = "".join(f"\n- {obstacle}" for obstacle in obstacles)
        raise UnsupportedError(
            f"This encoder is outside the assumptions of {bound}.",
            f"Refit it with these changes:{listed}",
        )


def read_rows(encoder: AdversarialContrastiveEncoder, X: TableLike) -> Any:
    """Keep the dtype, since widening a memory-mapped X would load all of it."""
    dtype = float if isinstance(X, list | tuple) else "numeric"  # None must become NaN
    return validate_data(encoder, X, reset=False, accept_sparse="csr", dtype=dtype)


def read_n_negatives(encoder: AdversarialContrastiveEncoder, given: int | None) -> int:
    n_negatives = (encoder.n_negatives or 1) if given is None else given
    check_count(n_negatives, "n_negatives")
    return int(n_negatives)


def check_delta(delta: float) -> None:
    check_number(delta, "delta", positive=True)
    if delta >= 1:
        raise ValueError(f"delta is a probability of failure, below 1; got {delta!r}.")


def longest_row(X: TableLike) -> float:
    return float(max(map_batches(lambda rows: row_norms(rows).max(), X)))


def check_max_norm(max_norm: float, X: TableLike, kind: str = "row") -> None:
    check_number(max_norm, "max_norm")
    if (longest := longest_row(X)) > max_norm * (1 + 1e-6):
        raise ValueError(
            f"max_norm={max_norm!r} must bound the length of every possible {kind}, "
            f"but one here is {longest:.6g} long. Raise max_norm."
        )
