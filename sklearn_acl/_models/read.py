"""Choose the kind of model that a fitted classifier is."""

from sklearn.calibration import CalibratedClassifierCV

from .._exceptions import UnsupportedError
from .._translate import steps_of
from .base import Model
from .black_box.model import BlackBoxModel
from .calibrated.model import CalibratedModel
from .embedded_head.model import EmbeddedHeadModel, front_length
from .linear.model import LinearModel
from .network.model import NetworkModel, translate_classifier
from .task import AttackTask
from .trees.model import TreeModel
from .trees.reading import is_tree_model


def read_model(task: AttackTask) -> Model:
    """Translate the task's classifier, once, into the most capable kind of model."""
    head = steps_of(task.estimator)[-1]
    has_encoder = front_length(task.estimator) > 0
    try:
        if isinstance(head, CalibratedClassifierCV):
            return CalibratedModel(task, read_model)
        if is_tree_model(head) and not has_encoder:
            return TreeModel(task)
        network = translate_classifier(task)
    except UnsupportedError as refusal:
        return _read_front(task) if has_encoder else BlackBoxModel(task, refusal)
    is_linear = network.is_linear and task.adversary.has_closed_form
    return (LinearModel if is_linear else NetworkModel)(task, network)


def _read_front(task: AttackTask) -> Model:
    try:
        return EmbeddedHeadModel(task)
    except UnsupportedError as refusal:
        return BlackBoxModel(task, refusal)
