"""The steps before the trees: called for their values, read for their structure."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy import sparse

from ..._data.containers import take_rows
from ..._exceptions import UnsupportedError
from ..._memory import slices
from ..._threat.columns import describe
from ..._translate import Columns, Network, lower_front, steps_of
from ..._typing import TableLike
from ..task import AttackTask
from .reading import read_ensemble


class Front:
    """A tree model's features, and the one variable that each depends on.

    A variable is a column that slides, or a categorical variable of the threat.

    Attributes
    ----------
    ensemble : Ensemble
    adversary : Adversary
    variable : ndarray of shape (n_features,)
        A column's number, or the number of columns plus that of a categorical
        variable. It is -1 for a feature that cannot change or cannot be followed.
    unproven : list of str
        Why a search that holds those features fixed proves nothing.
    network : Network or None
        The steps' translation, where it can guide an attack on those features.
    """

    def __init__(self, task: AttackTask) -> None:
        self._task = task
        *self._steps, head = steps_of(task.estimator)
        sample = take_rows(task.table.X, task.table.sample(128))
        transformed = self._transform(sample)
        self.ensemble = read_ensemble(head, transformed)
        self.unproven = list(self.ensemble.unproven)
        self.adversary = adversary = task.adversary
        is_whole = adversary.integer | adversary.categories.columns
        is_whole &= ~adversary.categories.has_gaps
        if self.ensemble.needs_integers and (adversary.can_change & ~is_whole).any():
            self.unproven.append(
                "LightGBM rounds an array of large integers, but not the floats that "
                "an edit makes of it (convert X to float64, or list its columns in "
                "the threat's integer)"
            )
        self.variable = np.full(len(self.ensemble.columns), -1)
        self.network: Network | None = None
        try:
            columns, _ = lower_front(task.estimator, Columns.raw(task.adversary))
        except UnsupportedError as refusal:
            self.unproven.append(refusal.problem.rstrip("."))
        else:
            self.unproven += columns.circuit.unproven
            self._follow(columns, transformed)
            if self.unproven and not sparse.issparse(task.table.X):
                with suppress(ValueError):  # the queries that follow need no gradient
                    self.network = columns.compile_with_missing()
        if not self.unproven and self.differs(sample, self.sums(sample)).any():
            self.unproven.append("its probabilities are not those of its trees")

    def features(self, X: TableLike) -> np.ndarray:
        """Return what the trees read of raw rows, (n_rows, n_features)."""
        return self.ensemble.encode(self._transform(X))

    def sums(self, X: TableLike) -> np.ndarray:
        """Return what the trees add up to on raw rows, (n_rows, n_classes)."""
        return self.ensemble.sums(self.features(X))

    def differs(self, X: TableLike, sums: np.ndarray) -> np.ndarray:
        """Mark the rows on which the estimator contradicts these sums."""
        ensemble = self.ensemble
        theirs = self._task.estimator.predict_proba(take_rows(X))
        ours = ensemble.probabilities(sums)
        if (members := ensemble.members) is not None:
            ours = members.probabilities(members.sums(self.features(X)))
            ours, theirs = ours.mean(axis=1, keepdims=True), theirs[:, 1:]
        error = np.abs(ours - theirs).max(axis=1)
        return ~(error <= 1e-6 + ensemble.scale * ensemble.rounding)

    def _transform(self, X: TableLike) -> TableLike:
        X = take_rows(X)  # a step may work in place
        for step in self._steps:
            X = step.transform(X)
        return X

    def _follow(self, columns: Columns, transformed: TableLike) -> None:
        adversary, ensemble = self._task.adversary, self.ensemble
        owner = self._owners()
        nodes, coded = ensemble.nodes, list(ensemble.categories(transformed))
        is_code = np.isin(ensemble.columns, coded)
        is_code[nodes.feature[nodes.is_categorical]] = True
        steps = ", ".join(type(step).__name__ for step in self._steps)
        culprits: dict[str, np.ndarray] = {}
        for feature, (read, is_monotone) in enumerate(self._sources(columns)):
            changing = read[adversary.can_change[read]]
            if not len(changing):
                continue
            variable = owner[changing[0]]
            slides = variable < adversary.table.n_columns
            if adversary.relations.derived[changing].any():
                problem = "the trees read the derived {}"
            elif (owner[read] != variable).any():
                problem = f"the steps before the trees ({steps}) mix {{}} with others"
            elif slides and not is_monotone:
                problem = (
                    f"the steps before the trees ({steps}) are not monotone in {{}}"
                )
            elif slides and is_code[feature]:
                problem = "the trees read {} as categories, and the threat as numbers"
            else:
                self.variable[feature] = variable
                continue
            culprits.setdefault(problem, np.zeros(len(owner), bool))[changing] = True
        self.unproven += [
            problem.format(describe(adversary.table, found))
            for problem, found in culprits.items()
        ]

    def _sources(self, columns: Columns) -> Iterator[tuple[np.ndarray, bool]]:
        """Yield the raw columns behind each feature, and whether it is monotone."""
        wanted = self.ensemble.columns
        for part in slices(len(wanted), self._task.table.n_columns):
            reads, is_monotone = columns.select(wanted[part]).sources()
            rows = np.split(reads.indices, reads.indptr[1:-1])
            yield from zip(rows, is_monotone, strict=True)

    def _owners(self) -> np.ndarray:
        """Return the variable of each raw column."""
        adversary = self._task.adversary
        n_columns = adversary.table.n_columns
        owner = np.arange(len(adversary.unit))
        for group, block in enumerate(adversary.categories.blocks):
            owner[block] = n_columns + group
        for column, (_, block) in adversary.categories.appended.items():
            owner[column] = owner[block[0]]
        return owner[:n_columns]
