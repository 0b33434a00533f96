"""The scikit-learn estimators. Each registers its own translation."""

from .default_preprocessor import DefaultPreprocessor
from .encoder import AdversarialContrastiveEncoder
from .labeled_only import LabeledOnly, labeled_part
from .recorder import TrainingRecorder
from .reference import ReferenceRows
from .supervision import read_weights

__all__ = [
    "AdversarialContrastiveEncoder",
    "DefaultPreprocessor",
    "LabeledOnly",
    "ReferenceRows",
    "TrainingRecorder",
    "labeled_part",
    "read_weights",
]
