"""A tree model behind its preprocessing, as a kind of `Model`."""

from functools import cache, partial

import numpy as np

from ..._attacks import Attack, TreeAttack
from ..._progress import Progress
from ..._search import Goal
from ..base import Model
from ..result import Result
from ..task import AttackTask, Chunk
from .axes import read_axes
from .front import Front
from .grid import Grid
from .inexact import refine
from .search import Search


class TreeModel(Model):
    """One search both attacks and certifies it.

    The trees are read on first use, so `QueryAttack` needs nothing of them.
    """

    def __init__(self, task: AttackTask) -> None:
        super().__init__(task)
        self._read = cache(partial(_read, task))  # the copies from `bind` share it

    def default_attack(self) -> Attack:
        return TreeAttack()

    def search(
        self, attack: Attack, chunk: Chunk, goal: Goal, progress: Progress
    ) -> Result:
        if not isinstance(attack, TreeAttack):
            return super().search(attack, chunk, goal, progress)
        front, grid = self._read()
        found = Search(self, front, grid, chunk, goal, attack).run(progress)
        if not front.unproven:
            advice = "Raise its n_steps, max_nodes and max_leaves to settle more."
            return found._replace(advice=advice)
        edit = refine(self, front, found.edit, chunk, goal, attack)
        advice = f"It is not exact here: {'; '.join(front.unproven)}."
        return Result(edit, self.query(chunk.rows, edit).correct, advice=advice)

    def check_provable(self) -> None:
        if unproven := self._read()[0].unproven:
            self.refuse_certificate(
                "; ".join(unproven),
                "Attack it instead. A certificate needs a library's own trees, behind "
                "steps that treat each column that can change by itself.",
            )

    def bound(self, chunk: Chunk) -> Result:
        def search(index: int | None = None) -> Result:
            return self.search(TreeAttack(), chunk, self.goal(chunk, index), Progress())

        found, classes = search(), range(len(self.estimator.classes_))
        # Unless every class has a row, there is no AUC to bound.
        if len(classes) > 2 and np.isin(classes, self.task.labels).all():
            return found._replace(bounds=np.hstack([search(k).bounds for k in classes]))
        return found


def _read(task: AttackTask) -> tuple[Front, Grid]:
    front = Front(task)
    axes, unproven = read_axes(task, front)
    front.unproven += unproven
    return front, Grid(front.ensemble, axes)
