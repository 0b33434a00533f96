"""What cross-validation and searches need."""

from .grid_search import RobustGridSearchCV
from .refit import robust_refit
from .scorers import make_adversarial_scorer, make_gap_scorer
from .split import LabeledKFold
from .training_rows import forget_training_rows

__all__ = [
    "LabeledKFold",
    "RobustGridSearchCV",
    "forget_training_rows",
    "make_adversarial_scorer",
    "make_gap_scorer",
    "robust_refit",
]
