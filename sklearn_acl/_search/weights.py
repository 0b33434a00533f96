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
    if weight.is_sparse and weight._nnz() <= 4 * max(weight.shape):
        # It mostly selects columns, and picking them beats a sparse product.
        (rows, columns), values = weight._indices(), weight._values()
        picked = vectors.gather(1, rows.expand(len(vectors), -1)) * values
        zeros = vectors.new_zeros(len(vectors), weight.shape[1])
        return zeros.scatter_add_(1, columns.expand_as(picked), picked)
    if weight.is_sparse:
        return torch.sparse.mm(weight.t(), vectors.T.contiguous()).T
    return vectors @ weight


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return x Wᵀ + b."""
    if weight.is_sparse:
        return times(x, weight.t()) + bias
    if weight.ndim == 1:
        return torch.addcmul(bias, x, weight)
    return torch.addmm(bias, x, weight.T)


def interval(
    low: Tensor, high: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the range of x Wᵀ + b over a box."""
    centre = affine((low + high) / 2, weight, bias)
    radius = times((high - low) / 2, weight.abs().t())
    return centre - radius, centre + radius


def dense(weight: Tensor) -> Tensor:
    return weight.diag() if weight.ndim == 1 else weight.to_dense()


def weight_rows(weight: Tensor, units: Tensor) -> Tensor:
    """Return the dense rows, (n_units, n_inputs), of the outputs at some positions."""
    if weight.ndim == 1:
        zeros = weight.new_zeros(len(units), len(weight))
        return zeros.scatter(1, units[:, None], weight[units, None])
    return weight.index_select(0, units).to_dense()
