"""List every affordable combination of states, where there are few."""

import numpy as np

from .program import CONSTRAINTS, Choices, Partition


def list_all(choices: Choices, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Combine the states of each problem that has at most `limit` combinations.

    Linear constraints are not checked.

    Returns
    -------
    problems : ndarray of shape (n_combinations,)
    names : ndarray of shape (n_combinations, the most variables of a problem)
        The `Choices.name` of each variable's state, padded with -1.
    """
    n_problems = len(choices.capacity)
    variables = Partition(np.bincount(choices.problem, minlength=n_problems))
    problems, spare = np.arange(n_problems), choices.capacity[:, :CONSTRAINTS]
    names = np.zeros((n_problems, 0), dtype=int)
    for rank in range(variables.sizes.max(initial=0)):
        goes_on = rank < variables.sizes[problems]
        variable = (variables.starts[problems] + rank) * goes_on
        copies = Partition(np.where(goes_on, choices.states.sizes[variable], 1))
        states = copies.spread(choices.states.starts[variable]) + copies.position
        problems, goes_on = copies.spread(problems), copies.spread(goes_on)
        used = choices.usage[states, :CONSTRAINTS] * goes_on[:, None]
        spare = copies.spread(spare) - used
        kept = (spare >= 0).all(axis=1)
        kept &= np.bincount(problems, kept, n_problems)[problems] <= limit
        added = np.where(goes_on, choices.name[states], -1)
        names = np.column_stack([names[copies.owner[kept]], added[kept]])
        problems, spare = problems[kept], spare[kept]
        if not len(problems):
            break
    return problems, names
