"""Adversarial contrastive learning for scikit-learn."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

__all__ = [
    "AdversarialContrastiveEncoder",
    "EvasionDisplay",
    "GapDisplay",
    "GradientAttack",
    "LabeledKFold",
    "LabeledOnly",
    "QueryAttack",
    "RobustGridSearchCV",
    "RobustnessCurveDisplay",
    "ThreatModel",
    "TrainingRecorder",
    "TreeAttack",
    "UnsupportedError",
    "adversarial_examples",
    "certify",
    "evasion_cost",
    "forget_training_rows",
    "generalization_gap",
    "make_adversarial_scorer",
    "make_gap_scorer",
    "robust_refit",
    "robustness_report",
    "theory",
    "to_onnx",
    "to_torch",
]

# A name is imported on first use, so that serving a saved model never imports torch.
_MODULE_OF = {
    "AdversarialContrastiveEncoder": "._estimators",
    "EvasionDisplay": "._plotting",
    "GapDisplay": "._plotting",
    "GradientAttack": "._attacks",
    "LabeledKFold": "._model_selection",
    "LabeledOnly": "._estimators",
    "QueryAttack": "._attacks",
    "TreeAttack": "._attacks",
    "RobustGridSearchCV": "._model_selection",
    "RobustnessCurveDisplay": "._plotting",
    "ThreatModel": "._threat",
    "TrainingRecorder": "._estimators",
    "UnsupportedError": "._exceptions",
    "adversarial_examples": "._evaluation",
    "certify": "._evaluation",
    "evasion_cost": "._evaluation",
    "forget_training_rows": "._model_selection",
    "generalization_gap": "._evaluation",
    "make_adversarial_scorer": "._model_selection",
    "make_gap_scorer": "._model_selection",
    "robust_refit": "._model_selection",
    "robustness_report": "._evaluation",
    "to_onnx": "._export.onnx_model",
    "to_torch": "._export.torch_module",
}

if TYPE_CHECKING:
    from . import theory
    from ._attacks import GradientAttack, QueryAttack, TreeAttack
    from ._estimators import (
        AdversarialContrastiveEncoder,
        LabeledOnly,
        TrainingRecorder,
    )
    from ._evaluation import (
        adversarial_examples,
        certify,
        evasion_cost,
        generalization_gap,
        robustness_report,
    )
    from ._exceptions import UnsupportedError
    from ._export.onnx_model import to_onnx
    from ._export.torch_module import to_torch
    from ._model_selection import (
        LabeledKFold,
        RobustGridSearchCV,
        forget_training_rows,
        make_adversarial_scorer,
        make_gap_scorer,
        robust_refit,
    )
    from ._plotting import EvasionDisplay, GapDisplay, RobustnessCurveDisplay
    from ._threat import ThreatModel
else:  # hidden from type checkers, which would otherwise accept any misspelt name

    def __getattr__(name: str) -> object:
        if name == "theory":
            return import_module(".theory", __name__)
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(_MODULE_OF[name], __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
