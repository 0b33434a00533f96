"""Products with a weight of shape (n_outputs, n_inputs), in any of its three forms.

A weight is a dense matrix, the vector of a diagonal one, or a sparse COO tensor.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .._devices import CPU


def as_tensor(array: np.ndarray | sparse.csr_array | float) -> Tensor:
    """Copy an array, dense or sparse, to a float64 tensor on the CPU."""
    if not sparse.issparse(array):
        return torch.tensor(array, dtype=torch.float64, device=CPU)
    cells = sparse.coo_array(array)
    positions = torch.tensor(np.array([cells.row, cells.col]), device=CPU).long()
    return torch.sparse_coo_tensor(
        positions,
        as_tensor(cells.data),
        cells.shape,
        device=CPU,
        check_invariants=False,
    ).coalesce()


def times(vectors: Tensor, weight: Tensor) -> Tensor:
    """Return `vectors` @ `weight`."""
    if weight.ndim == 1:
        return vectors * weight
    return _times_sparse(vectors, weight, 0) if weight.is_sparse else vectors @ weight


def _times_sparse(vectors: Tensor, weight: Tensor, axis: int) -> Tensor:
    """Sum over one axis of the weight. Transposing it would have it sorted anew."""
    weight = weight.coalesce()
    positions, values = weight.indices(), weight.values()
    if len(values) > 4 * max(weight.shape):
        return torch.sparse.mm(weight if axis else weight.t(), vectors.T.contiguous()).T
    # It mostly selects columns, and picking them beats a sparse product.
    picked = vectors.gather(1, positions[axis].expand(len(vectors), -1)) * values
    zeros = vectors.new_zeros(len(vectors), weight.shape[1 - axis])
    return zeros.scatter_add_(1, positions[1 - axis].expand_as(picked), picked)


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return x Wᵀ + b."""
    if weight.is_sparse:
        return _times_sparse(x, weight, 1) + bias
    if weight.ndim == 1:
        return torch.addcmul(bias, x, weight)
    return torch.addmm(bias, x, weight.T)


def interval(
    low: Tensor, high: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the range of x Wᵀ + b over a box."""
    centre = affine((low + high) / 2, weight, bias)
    radius = affine((high - low) / 2, weight.abs(), low.new_zeros(()))
    return centre - radius, centre + radius


def dense(weight: Tensor) -> Tensor:
    return weight.diag() if weight.ndim == 1 else weight.to_dense()


def weight_rows(weight: Tensor, units: Tensor) -> Tensor:
    """Return the dense rows, (n_units, n_inputs), of the outputs at some positions."""
    if weight.ndim == 1:
        zeros = weight.new_zeros(len(units), len(weight))
        return zeros.scatter(1, units[:, None], weight[units, None])
    return weight.index_select(0, units).to_dense()
