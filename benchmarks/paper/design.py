"""Every choice behind Figures 1 and 2.

The image sets are as large as an hour of compute allows. All else was fixed before any
result was seen.
"""

from dataclasses import dataclass
from typing import Any

from ..datasets import spec_of

TABLES = ("wine", "a9a", "spambase", "waveform")
IMAGES = ("mnist", "cifar10")

# Spelt out in full, so that a change to the encoder's defaults cannot move a result.
RECIPE: dict[str, Any] = {
    # What the paper states.
    "loss": "nt_xent",
    "hidden_layer_sizes": (1024, 512, 256, 128),
    "n_components": 64,
    "solver": "adam",
    "learning_rate": 1e-3,
    "attack_step_size": 0.2,
    # What its theory assumes.
    "positives": "labels",
    "fit_intercept": False,
    "standardize": False,
    # What it leaves open. `Size` and `Variant` supply the rest.
    "temperature": 0.5,
    "n_negatives": None,
    "attack_steps": 10,
    "attack_start": "random",
    "noise": 0.0,
    "schedule": "constant",
}
L1_LAMBDA = {"linear": 1e-3, "mlp": 1e-4}


@dataclass(frozen=True)
class Variant:
    """One line of a figure. The two figures share the plain "original" model."""

    label: str
    projects: bool = False
    attacks_projection: bool = False
    regularizes: bool = False


VARIANTS = {
    "original": Variant("original dimension, λ = 0"),
    "projected": Variant(
        "projected, components attacked", projects=True, attacks_projection=True
    ),
    "projected_raw": Variant("projected, raw features attacked", projects=True),
    "l1": Variant("original dimension, λ > 0", regularizes=True),
}


@dataclass(frozen=True)
class Size:
    """How much work a data set gets. Without row counts, all rows are split 70/30."""

    max_iter: int
    batch_size: int
    n_train: int | None = None
    n_test: int | None = None
    n_epsilons: int = 2


@dataclass(frozen=True)
class Protocol:
    name: str
    n_repeats: int
    sizes: dict[str, Size]

    def epsilons(self, dataset: str) -> list[float]:
        """Double ε at each step, up to the budget that `spec_of` gives the data set."""
        halvings = reversed(range(self.sizes[dataset].n_epsilons))
        return [round(spec_of(dataset).epsilon / 2**times, 6) for times in halvings]


FULL = Protocol(
    name="full",
    n_repeats=10,
    sizes={
        "wine": Size(max_iter=60, batch_size=64, n_epsilons=3),
        "a9a": Size(max_iter=1, batch_size=128),
        "spambase": Size(max_iter=3, batch_size=64, n_epsilons=3),
        "waveform": Size(max_iter=3, batch_size=64, n_epsilons=3),
        "mnist": Size(max_iter=5, batch_size=50, n_train=1500, n_test=1500),
        "cifar10": Size(max_iter=5, batch_size=50, n_train=700, n_test=700),
    },
)
QUICK = Protocol(
    name="quick",
    n_repeats=2,
    sizes={
        "wine": Size(max_iter=5, batch_size=64),
        **dict.fromkeys(
            TABLES[1:], Size(max_iter=1, batch_size=64, n_train=640, n_test=640)
        ),
        **dict.fromkeys(IMAGES, Size(max_iter=1, batch_size=50, n_train=50, n_test=50)),
    },
)


def backbone_of(dataset: str) -> str:
    return "mlp" if dataset in IMAGES else "linear"


def projected_dimension(n_rows: int, n_features: int) -> int:
    """A quarter of the columns, but at most 64, and within what PCA can find."""
    return min(n_features // 4, 64, n_rows - 1)
