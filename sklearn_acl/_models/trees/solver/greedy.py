"""Local search, which changes one variable of each problem at a time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .program import BUDGET, Choices, Partition, Program

_MIN_GAIN = 1e-10

# From a program and its chosen states to at most one new state for each problem.
_Rule = Callable[[Program, np.ndarray], np.ndarray]


def evaluate(program: Program, chosen: np.ndarray) -> np.ndarray:
    """Return each problem's value, given a state for each variable."""
    _, n_broken = _broken_conditions(program, chosen)
    counted = program.values * (n_broken == 0)
    return program.constant + program.total(program.leaves.sum(counted))


def ascend(program: Program, start: np.ndarray) -> np.ndarray:
    """Make states, of shape (n_variables,), legal and then a local maximum."""
    choices, chosen = program.choices, _repeat(_repair, program, start)
    is_stuck = (choices.spare(chosen).min(axis=1) < 0)[choices.problem]
    return _repeat(_improve, program, np.where(is_stuck, choices.own, chosen))


def exchange(program: Program, start: np.ndarray, budget: float) -> np.ndarray:
    """Trade some moves for others, by way of a larger budget."""
    capacity = program.choices.capacity.copy()
    capacity[:, BUDGET] = budget
    looser = replace(program, choices=replace(program.choices, capacity=capacity))
    return ascend(program, _repeat(_improve, looser, start))


def _repeat(rule: _Rule, program: Program, start: np.ndarray) -> np.ndarray:
    """Apply a rule until it changes nothing, dropping the problems that are done."""
    chosen, current = start.copy(), start.copy()
    variables, states = np.arange(len(start)), np.arange(len(program.choices.name))
    while len(changes := rule(program, current)):
        choices = program.choices
        changed = choices.states.owner[changes]
        current[changed], chosen[variables[changed]] = changes, states[changes]
        if len(changes) < len(program) / 2:
            goes_on = np.isin(np.arange(len(program)), choices.problem[changed])
            variables = variables[goes_on[choices.problem]]
            states = states[goes_on[choices.state_problem]]
            program, current = (
                program.take(goes_on),
                states.searchsorted(chosen[variables]),
            )
    return chosen


def _improve(program: Program, chosen: np.ndarray) -> np.ndarray:
    """Take the legal change that gains most for the budget that it uses."""
    choices, gains = program.choices, _gains(program, chosen)
    states = np.flatnonzero(gains > _MIN_GAIN)
    extra = _extra_usage(choices, chosen, states)
    fits = (extra <= choices.spare(chosen)[choices.state_problem[states]]).all(axis=1)
    price = extra[fits, BUDGET].clip(min=0) + 0.01
    return _best(choices, states[fits], gains[states[fits]] / np.sqrt(price))


def _repair(program: Program, chosen: np.ndarray) -> np.ndarray:
    """Where the capacity is exceeded, give up the least value for the excess saved."""
    choices, spare = program.choices, program.choices.spare(chosen)
    is_over = spare.min(axis=1) < 0
    states = np.flatnonzero(is_over[choices.state_problem])
    if not len(states):
        return states
    spare = spare[choices.state_problem[states]]
    after = spare - _extra_usage(choices, chosen, states)
    saved = (after.clip(max=0) - spare.clip(max=0)).sum(axis=1)
    # Small savings are often free, but each takes a round.
    most = np.zeros(len(program))
    np.maximum.at(most, choices.state_problem[states], saved)
    helps = saved > 0.4 * most[choices.state_problem[states]].clip(min=_MIN_GAIN)
    states = states[helps]
    return _best(choices, states, _gains(program, chosen)[states] / saved[helps])


def _extra_usage(
    choices: Choices, chosen: np.ndarray, states: np.ndarray
) -> np.ndarray:
    return choices.usage[states] - choices.usage[chosen[choices.states.owner[states]]]


def _best(choices: Choices, states: np.ndarray, merit: np.ndarray) -> np.ndarray:
    """Of some states in rising order, keep each problem's best."""
    _, sizes = np.unique(choices.state_problem[states], return_counts=True)
    return states[Partition(sizes).argmax(merit)]


def _gains(program: Program, chosen: np.ndarray) -> np.ndarray:
    """Return what a change to each state would add to its problem's value."""
    is_broken, n_broken = _broken_conditions(program, chosen)
    # An edge earns the leaves whose conditions on all the other variables hold.
    near = np.flatnonzero(n_broken <= 1)
    conditions = program.conditions[near]
    leaves, edges = near.repeat(np.diff(conditions.indptr)), conditions.indices
    rewards = program.values[leaves] * (n_broken[leaves] == is_broken[edges])
    earned = program.earned(np.bincount(edges, rewards, len(is_broken)))
    return earned - program.choices.states.spread(earned[chosen])


def _broken_conditions(
    program: Program, chosen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges that the states break, and how many of them each leaf needs."""
    is_chosen = np.zeros(len(program.choices.name))
    is_chosen[chosen] = 1
    is_broken = 1 - program.admitted(is_chosen)
    return is_broken > 0, program.conditions @ is_broken
