"""Which raw columns each feature depends on, and in which direction."""

import numpy as np
from scipy import sparse

from .circuit import Circuit, Forms
from .layers import Monotone


def columns_read(circuit: Circuit, forms: Forms) -> sparse.csr_array:
    """Return the mask, (n_forms, n_raw_columns), of what each form depends on."""
    owners = circuit.raw_columns()
    n_columns, own = circuit.adversary.table.n_columns, np.flatnonzero(owners >= 0)
    reads = circuit.read(own).T @ sparse.eye_array(n_columns, format="csr")[owners[own]]

    def each(registers: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
        row = sparse.csr_array(np.isin(np.arange(n_columns), columns)[None] * 1.0)
        return circuit.read(registers).T @ row[np.zeros(len(registers), dtype=int)]

    for _, registers, columns in circuit.tabulated:
        reads += each(registers, columns)
    for layer, inputs, outputs, _ in circuit.stages:
        if isinstance(layer, Monotone):
            reads += circuit.read(outputs).T @ (_pattern(circuit, inputs) @ reads)
        else:
            reads += each(outputs, np.flatnonzero(circuit.columns_behind(inputs)))
    return sparse.csr_array(_pattern(circuit, forms) @ reads > 0)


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
