"""The table that every "auto" is read from. It was chosen on validation rows."""

from typing import Any, NamedTuple

import numpy as np

from .._data.spread import spread
from .._threat import Adversary

# Up to here, one signed step trains as well as two do under ℓ∞. Beyond, the network
# learns to bend away from that step, which also loosens its certificates.
_MAX_ONE_STEP_COLUMNS, _MAX_ONE_STEP_DEVIATIONS = 200, 0.25


class Defaults(NamedTuple):
    """The defaults of one kind of fit."""

    n_updates: tuple[int, int]  # on 100 rows or fewer, and on 10,000 or more
    learning_rate: float
    l1_factor: float = 0.0  # of √(n_features / n_classes) / (n_rows + 300)
    l1_constant: float = 0.0
    balance: float = 0.5  # see `ClassSampler`
    hidden_layer_sizes: tuple[int, ...] = (128, 64)
    solver: str = "muon"
    batch_size: int = 256
    max_epochs: float = np.inf
    l2_updates: int = 1  # a factor on `n_updates` under ℓ2
    box_start: str = "clean"  # of the attack under ℓ∞; the other norms carry theirs
    # An anchor's budget is ε times one of these. Trained at ε alone, a network leans on
    # whatever lies just beyond it, and an attacker with a little more undoes it.
    budget_multiples: tuple[float, ...] = (1.0,)
    n_quantiles: int = 8  # at which a column map may bend
    synthetic_weight: float = 0.0  # of all synthetic rows, against all real ones
    noise_power: float = 1.0  # see `soften`

    def for_data(
        self, adversary: Adversary, n_features: int, n_classes: int, n_synthetic: int
    ) -> dict[str, Any]:
        """Return parameters of the encoder. None of them depends on another."""
        is_box = adversary.threat.norm == np.inf
        is_simple = is_box and self.box_start == "clean" and n_classes == 2
        n_rows = adversary.table.n_rows + n_synthetic / 3
        size = (n_features / max(n_classes, 1)) ** 0.5 / (n_rows + 300)
        return {
            "hidden_layer_sizes": self.hidden_layer_sizes,
            "solver": self.solver,
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            # On wide tables such as text, a larger λ outweighs the loss's gradient.
            "l1_lambda": min(self.l1_constant + self.l1_factor * size, 2 / n_features),
            "attack_steps": 1 if is_simple and _moves_little(adversary) else 2,
            "attack_start": self.box_start if is_box else "carried",
            "noise": 0.0,
        }

    def n_epochs(self, adversary: Adversary, n_batches: int) -> int:
        n_updates = np.interp(np.log10(adversary.table.n_rows), [2, 4], self.n_updates)
        n_updates *= self.l2_updates if adversary.threat.norm == 2 else 1
        return int(np.clip(round(n_updates / n_batches), 1, self.max_epochs))


DEFAULTS = {
    # Under ℓ2 there are no column maps, and the network learns plateaus itself.
    "two classes": Defaults(
        (200, 660),
        2.5e-3,
        0.25,
        balance=1.0,
        hidden_layer_sizes=(64, 32),
        l2_updates=2,
        budget_multiples=(0.0, *[1.0] * 8, 2.0),
        n_quantiles=16,
        synthetic_weight=2.0,
    ),
    "three or four classes": Defaults((300, 700), 4e-3, 0.35, synthetic_weight=2.0),
    # The teacher weakens as classes are added, so its targets and rows count for less.
    "many classes": Defaults(
        (300, 700),
        6e-3,
        0.2,
        hidden_layer_sizes=(256, 128),
        synthetic_weight=0.5,
        noise_power=3.0,
    ),
    "linear": Defaults((600, 1000), 8e-3, 0.2),
    "no labels": Defaults((300, 550), 4e-3, l1_constant=1e-4),
    "pairs": Defaults(
        (1000, 1000),
        5e-3,
        l1_constant=1e-4,
        hidden_layer_sizes=(256, 128),
        solver="adam",
        batch_size=128,
        max_epochs=100,
        box_start="carried",
    ),
    "probe": Defaults((200, 200), 1e-2),
}


def _moves_little(adversary: Adversary) -> bool:
    """Whether few columns move, and on average by little of their deviations."""
    moves = adversary.budget > 0
    if moves.sum() > _MAX_ONE_STEP_COLUMNS or len(adversary.categories.switchable()):
        return False
    budgets, deviations = adversary.budget, spread(adversary.table.cells)[1]
    shares = budgets[moves] / np.fmax(budgets, deviations)[moves]
    return bool(shares.sum() <= _MAX_ONE_STEP_DEVIATIONS * len(shares))
