"""The Hessian of the cost, from differences of the engine's float64 gradients.

Every function takes one network's `weights` (M,) and `data` in any dtype, and describes the cost
of `objective`: its loss and its L2 penalty. Results have a relative error of about 1e-8.

Shapes: M weights, and K vectors.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glassnet.engine.interface import Dataset, SparseRows
from glassnet.errors import InputError
from glassnet.training.blocks import TrainingData, sum_over_data
from glassnet.training.datasets import select_rows, split_row_range
from glassnet.training.objective import Objective
from glassnet.utils.typing import Array
from glassnet.utils.validation import check_integer, is_finite

MAX_HESSIAN_WEIGHTS = 5000  # the matrix then takes 200 MB

# The gradient jumps where a row crosses a kink, such as that of a ReLU, and a difference across
# the jump is meaningless. So there are three adjacent differences, of which the median is taken,
# and both the step and the block of rows are small enough that two of them hardly ever jump.
_STEP = 2.0**-24
_OFFSETS = np.array([-1.5, -0.5, 0.5, 1.5])
_BLOCK_ROWS = 2048
_MAX_GROUP_ELEMENTS = 1 << 18  # of the vectors that are multiplied together
_MAX_BASIS_ELEMENTS = 1 << 28  # of the Lanczos vectors


class Eigenpairs(NamedTuple):
    """Eigenvalues of the Hessian, starting from the requested end of its spectrum."""

    values: Array  # (K,)
    vectors: Array  # (K, M), of unit length
    residuals: Array  # (K,): the Hessian has an eigenvalue within this distance of each value


def multiply_hessian(
    objective: Objective, weights: Array, data: TrainingData, vectors: Array
) -> Array:
    """Return the products (K, M) of the Hessian with `vectors` (K, M)."""
    objective = replace(objective, dtype=np.dtype(float))
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    directions = vectors / np.where(norms > 0, norms, 1)
    task = partial(_differentiate_gradient, objective, weights.astype(float), directions)
    (products,) = sum_over_data(data, task)
    products *= norms if objective.sums_loss else norms / data.get_total_weight()
    products += objective.l2 * objective.architecture.penalty_mask * vectors
    if not is_finite(products):
        raise InputError("the gradient is NaN or infinite at these weights, so it has no Hessian")
    return products


def compute_hessian(objective: Objective, weights: Array, data: TrainingData) -> Array:
    """Return the symmetric Hessian (M, M); raise InputError above `MAX_HESSIAN_WEIGHTS`."""
    weight_count = len(weights)
    if weight_count > MAX_HESSIAN_WEIGHTS:
        raise InputError(
            f"hessian supports at most {MAX_HESSIAN_WEIGHTS:,} weights; the network has "
            f"{weight_count:,}. Use hessian_eigenvalues, which has no limit"
        )
    hessian = np.eye(weight_count)
    for rows in split_row_range(weight_count, _MAX_GROUP_ELEMENTS // weight_count):
        hessian[rows] = multiply_hessian(objective, weights, data, hessian[rows])
    return (hessian + hessian.T) / 2


def compute_eigenpairs(
    objective: Objective,
    weights: Array,
    data: TrainingData,
    count: int = 1,
    *,
    smallest: bool = False,
    tolerance: float = 1e-6,
    max_iterations: int = 300,
) -> Eigenpairs:
    """Return the `count` largest eigenvalues of the Hessian, by the Lanczos method.

    It may find a repeated eigenvalue only once, unless it runs for M iterations.

    smallest: return the lowest eigenvalues instead, which are negative at a saddle.
    tolerance: for `residuals`, relative to the largest magnitude of any eigenvalue.
    max_iterations: the limit on Hessian-vector products. If it is reached, `residuals` may exceed
        the tolerance.
    """
    weight_count = len(weights)
    if check_integer("count", count) > weight_count:
        raise InputError(f"count must be at most the {weight_count:,} weights; got {count}")
    size = min(weight_count, max(count, min(max_iterations, _MAX_BASIS_ELEMENTS // weight_count)))
    basis = np.empty((size, weight_count))
    projection = np.zeros((size, size))  # the lower triangle of basis · Hessian · basisᵀ
    rng = np.random.default_rng(0)
    vector = rng.normal(size=weight_count)
    for index in range(size):
        basis[index] = vector / np.linalg.norm(vector)
        known = basis[: index + 1]
        product = multiply_hessian(objective, weights, data, known[-1:])[0]
        projection[index, : index + 1] = known @ product
        vector = _orthogonalize_vector(product, known)
        values, coordinates = np.linalg.eigh(projection[: index + 1, : index + 1])
        selected = np.argsort(values if smallest else -values)[:count]
        residuals = np.linalg.norm(vector) * abs(coordinates[-1, selected])
        max_residual = tolerance * abs(values).max()
        if len(selected) == count and residuals.max() <= max_residual:
            break
        if np.linalg.norm(vector) <= max_residual:  # an invariant subspace; continue outside it
            vector = _orthogonalize_vector(rng.normal(size=weight_count), known)
    return Eigenpairs(values[selected], coordinates[:, selected].T @ known, residuals)


def _orthogonalize_vector(vector: Array, basis: Array) -> Array:
    """Remove the components along the orthonormal `basis`; twice, because of rounding."""
    for _ in range(2):
        vector = vector - (basis @ vector) @ basis
    return vector


@np.errstate(all="ignore")  # the caller checks the result
def _differentiate_gradient(
    objective: Objective, weights: Array, directions: Array, data: Dataset
) -> tuple[Array]:
    """Return the derivatives (K, M) of the summed loss's gradient along unit `directions`."""
    points = weights + _STEP * _OFFSETS[:, None, None] * directions
    derivatives = np.zeros(directions.shape)
    for rows in split_row_range(data.row_count, _BLOCK_ROWS):
        block = _convert_to_float64(select_rows(data, rows))
        _, gradients = objective.compute_totals(points.reshape(-1, len(weights)), block)
        first, second, third = np.diff(gradients.reshape(points.shape), axis=0)
        derivatives += np.clip(second, np.minimum(first, third), np.maximum(first, third))
    return (derivatives / _STEP,)


def _convert_to_float64(data: Dataset) -> Dataset:
    x = data.x
    x = replace(x, values=x.values.astype(float)) if isinstance(x, SparseRows) else x.astype(float)
    y, row_weights = (None if array is None else array.astype(float) for array in data[1:])
    return Dataset(x, y, row_weights)
