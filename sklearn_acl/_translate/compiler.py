"""Turn the forms of a circuit into a network."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._memory import check_fits
from .circuit import Circuit, Forms, Stage
from .layers import Affine, Called, Constants, Flags, Monotone, Network, Nonlinearity
from .maps import HIDDEN_ACTIVATIONS, SideBySide

# A weight is kept sparse if it is this large, and this many times its non-zero part.
_MIN_SPARSE_CELLS = 2**16
_MIN_SPARSITY = 32


def compile_network(circuit: Circuit, forms: Forms, complete: np.ndarray) -> Network:
    """Work back from the outputs, keeping only the registers that they need.

    `complete` is the mask of the registers that flag a missing value which the
    estimator would reject.
    """
    forms = circuit.widen(forms)
    layers: list[Affine | Nonlinearity] = []
    for stages in reversed(_parallel_stages(circuit.stages)):
        needed = circuit.used(forms)
        live = [_trim(s, needed, complete) for s in stages if needed[s.outputs].any()]
        if not live:
            continue
        outputs = np.concatenate([stage.outputs for stage in live])
        needed[outputs] = False
        carried, weight = _carry(circuit, forms, np.flatnonzero(needed))
        weight = sparse.hstack([forms[:, outputs], weight], format="csr")
        layers += [_affine(weight, forms), _merge([stage.layer for stage in live])]
        forms = circuit.stack([*(stage.inputs for stage in live), carried])
    needed = circuit.used(forms)
    flags, flag_registers = _flags(circuit, needed, complete)
    constants, constant_registers = _constants(circuit, needed)
    coordinates = 1 + np.arange(circuit.n_coordinates)
    registers = np.concatenate([coordinates, flag_registers, constant_registers])
    first = _affine(forms[:, registers], forms, len(registers) == len(coordinates))
    unproven = tuple(dict.fromkeys(circuit.unproven))
    has_switches = bool(circuit.adversary.categories.blocks)
    return Network(flags, first, tuple(layers[::-1]), unproven, constants, has_switches)


def _parallel_stages(stages: list[Stage]) -> list[list[Stage]]:
    """Put stages in an order to run in, with the maps that can share a layer joined."""
    groups: dict[tuple[int, int, str], list[Stage]] = {}
    for position, stage in enumerate(stages):
        key = stage.depth, 1 + position, ""
        if isinstance(stage.layer, Monotone):
            name = getattr(stage.layer.function, "name", "")
            key = stage.depth, 0, name if name in HIDDEN_ACTIVATIONS else ""
        groups.setdefault(key, []).append(stage)
    return [groups[key] for key in sorted(groups)]


def _merge(layers: list[Nonlinearity]) -> Nonlinearity:
    if len(layers) == 1:
        return layers[0]
    functions = tuple(layer.function for layer in layers if isinstance(layer, Monotone))
    widths = tuple(layer.width for layer in layers)
    if getattr(functions[0], "name", "") in HIDDEN_ACTIVATIONS:
        return Monotone(sum(widths), functions[0])
    return Monotone(sum(widths), SideBySide(functions, widths))


def _trim(stage: Stage, needed: np.ndarray, complete: np.ndarray) -> Stage:
    """Have a called step hand on only what is read."""
    if not isinstance(stage.layer, Called):
        return stage
    kept, missing_flags = needed[stage.outputs], np.split(stage.outputs, 2)[1]
    layer = replace(stage.layer, kept=kept, may_be_missing=~complete[missing_flags])
    return stage._replace(layer=layer, outputs=stage.outputs[kept])


def _carry(circuit: Circuit, forms: Forms, passing: np.ndarray) -> tuple[Forms, Forms]:
    """Return what to carry past a nonlinearity, and the weight that then reads it.

    Where many registers feed few forms, their sums are carried in their place.
    """
    registers, weight = circuit.read(passing), forms[:, passing]
    if len(passing) <= forms.shape[0]:
        return registers, weight
    return weight @ registers, sparse.eye_array(forms.shape[0], format="csr")


def _flags(
    circuit: Circuit, needed: np.ndarray, complete: np.ndarray
) -> tuple[Flags | None, np.ndarray]:
    """Return the layer that computes the needed flags, and their registers."""
    n_columns = len(circuit.missing_flags)
    columns, cells = np.array(list(circuit.flags)).reshape(-1, 2).T
    columns = np.append(np.arange(n_columns), columns).astype(np.int64)
    cells = np.append(np.full(n_columns, np.nan), cells)
    registers = np.append(circuit.missing_flags, [*circuit.flags.values()]).astype(int)
    wanted = needed[registers]
    may_be_missing = ~needed[1 : 1 + circuit.n_coordinates]
    may_be_missing[:n_columns] |= ~complete[circuit.missing_flags]
    if not wanted.any() and not may_be_missing.any():
        return None, registers[wanted]
    return Flags(columns[wanted], cells[wanted], may_be_missing), registers[wanted]


def _constants(
    circuit: Circuit, needed: np.ndarray
) -> tuple[Constants | None, np.ndarray]:
    """Return the needed constants, and their registers."""
    parts = [part for part in circuit.tabulated if needed[part.registers].any()]
    if not parts:
        return None, np.zeros(0, dtype=int)
    registers = np.concatenate([part.registers for part in parts])
    values = sparse.csr_array(sparse.hstack([part.values for part in parts]))
    wanted = np.flatnonzero(needed[registers])
    return Constants(values[:, wanted], circuit.find_rows), registers[wanted]


def _affine(weight: Forms, forms: Forms, may_be_diagonal: bool = True) -> Affine:
    """Store a weight in its cheapest form, with the forms' constant terms as bias."""
    bias, (n_outputs, n_inputs) = forms[:, [0]].toarray().ravel(), weight.shape
    n_cells, n_used = n_outputs * n_inputs, weight.count_nonzero()
    is_square = may_be_diagonal and n_outputs == n_inputs > 1
    if is_square and n_used == np.count_nonzero(weight.diagonal()):
        return Affine(weight.diagonal(), bias)
    if n_cells > max(_MIN_SPARSE_CELLS, _MIN_SPARSITY * n_used):
        return Affine(sparse.csr_array(weight), bias)
    check_fits(
        weight.shape,
        "The weights of a step that mixes columns",
        "Have it read or keep fewer columns, or apply it to X beforehand.",
    )
    return Affine(weight.toarray(), bias)
