"""Which raw columns each feature depends on, and in which direction."""

import numpy as np
from scipy import sparse

from .circuit import Circuit, Forms
from .layers import Monotone


def columns_read(circuit: Circuit, forms: Forms) -> sparse.csr_array:
    """Return the mask, (n_forms, n_raw_columns), of what each form depends on."""
    # Walking backwards never needs the columns of every register, which after a
    # normalisation would be a square matrix.
    used, n_columns = _pattern(circuit, forms), circuit.adversary.table.n_columns
    reads = sparse.csr_array((used.shape[0], n_columns))

    def all_of(registers: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
        """Give some columns to every form that uses any of the registers."""
        uses = (used @ circuit.read(registers).T).sum(axis=1) > 0
        row = np.isin(np.arange(n_columns), columns)
        return sparse.csr_array(uses[:, None] * 1.0) @ sparse.csr_array(row[None] * 1.0)

    for layer, inputs, outputs, _ in reversed(circuit.stages):
        if isinstance(layer, Monotone):
            used += (used @ circuit.read(outputs).T) @ _pattern(circuit, inputs)
        else:
            reads += all_of(outputs, np.flatnonzero(circuit.columns_behind(inputs)))
    for _, registers, columns in circuit.tabulated:
        reads += all_of(registers, columns)
    owners = circuit.raw_columns()
    own = np.flatnonzero(owners >= 0)
    by_register = sparse.eye_array(n_columns, format="csr")[owners[own]]
    return sparse.csr_array(reads + (used @ circuit.read(own).T) @ by_register > 0)


def has_one_direction(circuit: Circuit, forms: Forms, slides: np.ndarray) -> np.ndarray:
    """Return the mask of the forms that cannot both rise and fall with `slides`."""
    trend = np.zeros((circuit.n_registers, 2))  # may rise, may fall
    trend[1 + np.flatnonzero(slides), 0] = 1

    def trend_of(forms: Forms) -> np.ndarray:
        forms = circuit.widen(forms)
        return (forms > 0) @ trend + (forms < 0) @ trend[:, ::-1] > 0

    for layer, inputs, outputs, _ in circuit.stages:
        found = trend_of(inputs)
        trend[outputs] = found if isinstance(layer, Monotone) else found.any()
    rises, falls = trend_of(forms).T
    return ~(rises & falls)


def _pattern(circuit: Circuit, forms: Forms) -> Forms:
    return (circuit.widen(forms) != 0).astype(np.float64)
