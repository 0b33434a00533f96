"""Choose the kind of model that a fitted classifier is."""

from collections.abc import Callable

from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV

from .._exceptions import UnsupportedError
from .._translate import steps_of
from .base import Model
from .bernoulli.model import BernoulliModel, is_bernoulli
from .black_box.model import BlackBoxModel
from .calibrated.model import CalibratedModel
from .embedded_head.model import EmbeddedHeadModel, front_length
from .linear.model import LinearModel
from .network.model import NetworkModel, translate_classifier
from .task import AttackTask
from .trees.model import TreeModel
from .trees.reading import is_tree_model


def read_model(task: AttackTask) -> Model:
    """Translate the task's classifier, once, into the first kind that accepts it."""
    head, has_encoder = steps_of(task.estimator)[-1], front_length(task.estimator) > 0
    refusals = []
    for applies, read in _KINDS:
        try:
            if applies(head, has_encoder):
                return read(task)
        except UnsupportedError as refusal:
            refusals.append(refusal)
    return BlackBoxModel(task, refusals[0])


def _read_network(task: AttackTask) -> Model:
    network = translate_classifier(task)
    is_linear = network.is_linear and task.adversary.has_closed_form
    return (LinearModel if is_linear else NetworkModel)(task, network)


# Each kind of model, the most capable first: whether it is for this last step, given
# whether an encoder comes before, and how to read it.
_KINDS: list[tuple[Callable[[BaseEstimator, bool], bool], Callable[..., Model]]] = [
    (
        lambda head, _: isinstance(head, CalibratedClassifierCV),
        lambda task: CalibratedModel(task, read_model),
    ),
    (lambda head, has_encoder: is_tree_model(head) and not has_encoder, TreeModel),
    (lambda head, has_encoder: is_bernoulli(head) and not has_encoder, BernoulliModel),
    (lambda head, _: not is_tree_model(head), _read_network),
    (lambda _, has_encoder: has_encoder, EmbeddedHeadModel),
]
