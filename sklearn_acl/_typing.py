"""Names for the kinds of argument that the whole package passes around."""

from typing import Any, TypeAlias

import numpy as np

# Rows as the user holds them: an array, a list of rows, a sparse matrix, or a DataFrame
# of any library that narwhals reads. These share no type that a checker could follow.
TableLike: TypeAlias = Any

# A 2D array or a scipy sparse matrix, of numbers. Only `issparse` tells them apart.
Matrix: TypeAlias = Any

RandomStateLike: TypeAlias = int | np.random.RandomState | np.random.Generator | None
