"""Every choice behind the test of the paper's Figures 1 and 2.

The sizes are what an hour of one core allows. All was fixed before a gap was measured.
"""

from dataclasses import dataclass, replace
from typing import Any

TABLES = ("wine", "a9a", "spambase", "waveform")
IMAGES = ("mnist", "cifar10")

# Spelt out in full, so that a change to the encoder's defaults cannot move a result.
RECIPE: dict[str, Any] = {
    # What the paper states.
    "loss": "nt_xent",
    "n_components": 64,
    "solver": "adam",
    "learning_rate": 1e-3,
    "attack_step_size": 0.2,
    # What its theory assumes.
    "positives": "labels",
    "fit_intercept": False,
    "standardize": False,
    # What it leaves open. `Setting` and `Variant` supply the rest.
    "temperature": 0.5,
    "n_negatives": None,
    "attack_steps": 5,  # the fewest that reach a corner of the ball
    "attack_start": "clean",
    "noise": 0.0,
    "schedule": "constant",
}
HIDDEN_LAYER_SIZES = (1024, 512, 256, 128)
# The measure: the negatives of a tuple, and the steps of an attack that is not exact.
N_NEGATIVES = 32
ATTACK_STEPS = 10


@dataclass(frozen=True)
class Variant:
    """A change to the plain "original" model, which the paper says narrows the gap."""

    label: str
    projects: bool = False
    attacks_projection: bool = False
    regularizes: bool = False


VARIANTS = {
    "original": Variant("original"),
    "projected": Variant(
        "fewer dimensions, components attacked", projects=True, attacks_projection=True
    ),
    "projected_raw": Variant("fewer dimensions, raw features attacked", projects=True),
    "l1": Variant("ℓ1 penalty", regularizes=True),
}


@dataclass(frozen=True)
class Setting:
    """How one data set is attacked, and how much work it gets."""

    epsilon: float
    max_iter: int
    batch_size: int = 128
    l1_lambda: float = 1e-3
    n_repeats: int = 10
    n_tuples: int = 5000  # scored in each half
    n_rows: int | None = None  # in each half; by default, the halves hold every row


@dataclass(frozen=True)
class Protocol:
    name: str
    n_rate_repeats: int
    settings: dict[str, Setting]


_NETWORK: dict[str, Any] = {"batch_size": 256, "l1_lambda": 1e-4, "n_repeats": 5}
FULL = Protocol(
    name="full",
    n_rate_repeats=10,
    settings={
        # About 400 updates each, and 255 on CIFAR-10.
        "wine": Setting(epsilon=0.1, max_iter=400, n_tuples=2000),
        "a9a": Setting(epsilon=0.05, max_iter=2, n_tuples=10_000),
        "spambase": Setting(epsilon=0.1, max_iter=22),
        "waveform": Setting(epsilon=0.1, max_iter=20),
        # At twice these budgets the network stays near a collapse for too long.
        "mnist": Setting(epsilon=0.05, max_iter=3, n_tuples=4000, **_NETWORK),
        "cifar10": Setting(
            epsilon=2 / 255, max_iter=15, n_tuples=1500, n_rows=4250, **_NETWORK
        ),
    },
)
QUICK = Protocol(
    name="quick",
    n_rate_repeats=2,
    settings={
        name: replace(setting, max_iter=2, n_repeats=2, n_tuples=200, n_rows=80)
        for name, setting in FULL.settings.items()
    },
)


def projected_dimension(n_rows: int, n_features: int) -> int:
    """A quarter of the columns, but at most 64, and within what PCA can find."""
    return min(n_features // 4, 64, n_rows - 1)
