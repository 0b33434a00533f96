"""Linear models need no relaxation: each rival class has one worst case."""

import numpy as np
import torch

from .._attacks import AttackTask
from .relaxation import times


def survives_worst_cases(task: AttackTask) -> np.ndarray:
    """Return the mask of the rows that the estimator gets right at all of them.

    The estimator's own `predict` decides, so thresholds and ties fall as deployed.
    """
    classes = np.asarray(task.estimator.classes_)
    eye = torch.eye(len(classes), dtype=torch.float64)
    survives = np.ones(task.table.n_rows, dtype=bool)
    for chunk in task.chunks():
        weight = task.network.around(chunk.coordinates, task.adversary.unit).weight
        labels = task.labels[chunk.rows]
        for shift in range(1, len(classes)):
            towards_rival = eye[(labels + shift) % len(classes)] - eye[labels]
            delta = chunk.region.maximize(times(towards_rival, weight))
            worst = task.adversary.apply(chunk.rows, delta.numpy())
            survives[chunk.rows] &= task.estimator.predict(worst) == classes[labels]
    return survives
