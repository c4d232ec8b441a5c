"""Input transforms. Each network input is a formula applied to a column, or to other inputs.

A formula takes `x`, shape (rows,): numbers, dates in days, or category indices, with NaN for a
missing value. A derived formula takes a list of other inputs instead. `math` is NumPy or an ONNX
graph builder. Model files refer to the formulas by key, so their results must not change.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import batched
from math import pi
from typing import Any, NamedTuple

import numpy as np

from glassnet.nn.embeddings import EMBEDDINGS, EmbeddingParameters
from glassnet.nn.tracing import Value
from glassnet.utils.typing import Array

type Formula = Callable[[Any, Array, Any], Value]

# Values of `InputTransform.input_type`.
NUMERIC_INPUT = 0
FLAG_INPUT = -1


def _scale_linearly(x: Value, constants: Array, math: Any) -> Value:
    fill_value, center, scale, low, high = constants
    return math.clip((math.where(math.isnan(x), fill_value, x) - center) / scale, low, high)


def _scale_with_arcsinh(x: Value, constants: Array, math: Any) -> Value:
    """Linear near the center and logarithmic in the tails, so outliers keep only their order."""
    return math.arcsinh(2 * _scale_linearly(x, constants, math)) / 1.5


def _interpolate_rank(x: Value, constants: Array, math: Any) -> Value:
    """A sum of ramps, which rises from -1 to 1 in equal steps from one quantile to the next."""
    fill_value, *ramps = constants
    x = math.where(math.isnan(x), fill_value, x)
    rank: Value = -1.0
    for low, high, slope in batched(ramps, 3):
        rank = rank + (math.clip(x, low, high) - low) * slope
    return rank


def _indicate_missing(x: Value, constants: Array, math: Any) -> Value:
    return math.where(math.isnan(x), 1.0, 0.0)


def _encode_cycle(x: Value, constants: Array, math: Any) -> Value:
    fill_value, period, phase = constants
    cycles = math.where(math.isnan(x), fill_value, x) / period + phase
    return math.cos(2 * pi * (cycles - math.rint(cycles)))


def _get_category_index(x: Value, constants: Array, math: Any) -> Value:
    return x


def _indicate_category(x: Value, constants: Array, math: Any) -> Value:
    category_index = constants[0]
    return math.where(abs(x - category_index) < 0.5, 1.0, 0.0)


def _indicate_other_value(x: Value, constants: Array, math: Any) -> Value:
    return 1 - _indicate_category(x, constants, math)


def _look_up_category(x: Value, constants: Array, math: Any) -> Value:
    return math.take(constants, math.int64(x))


def _multiply_inputs(sources: list[Value], constants: Array, math: Any) -> Value:
    return sources[0] * sources[1]


def _compute_sine(sources: list[Value], constants: Array, math: Any) -> Value:
    angular_frequency = constants[0]
    cycles = angular_frequency * sources[0] / (2 * pi)
    return math.sin(2 * pi * (cycles - math.rint(cycles)))


def _freeze_embedding(embedding: Callable[..., Any]) -> Formula:
    """Return `embedding` as a formula whose constants are its category index and parameters."""

    def apply_embedding(sources: list[Value], constants: Array, math: Any) -> Value:
        x = sources[0]
        # Adding to 0 * x turns each constant into an array or a graph node like x.
        category_index, *parameters = (0 * x + constant for constant in constants)
        return embedding(x, category_index, EmbeddingParameters(*parameters), math)[0]

    return apply_embedding


# The keys are stored in model files.
FORMULAS: dict[str, Formula] = {
    "linear": _scale_linearly,
    "squashed": _scale_with_arcsinh,
    "rank": _interpolate_rank,
    "missing": _indicate_missing,
    "newly_missing": _indicate_missing,  # of a column that had no missing cell in training
    "cycle": _encode_cycle,
    "level_number": _get_category_index,
    "is_level": _indicate_category,
    "is_not": _indicate_other_value,
    "look_up": _look_up_category,
    "product": _multiply_inputs,
    "sine": _compute_sine,
}
FORMULAS |= {name: _freeze_embedding(embedding) for name, embedding in EMBEDDINGS.items()}


class InputTransform(NamedTuple):
    """The definition of one network input.

    label: the display name of the input.
    column_index: an index into the encoder's columns.
    input_type: `NUMERIC_INPUT`, `FLAG_INPUT`, or the category count if the input is a category
        index.
    formula: a key of `FORMULAS`.
    constants: the fitted parameters of the formula.
    sources: the transforms whose results a derived formula takes instead of the column.
    """

    label: str
    column_index: int
    input_type: int
    formula: str
    constants: Array
    sources: tuple[Any, ...] = ()

    @property
    def column_indices(self) -> set[int]:
        """The indices of all the columns that this input depends on."""
        return {self.column_index}.union(*(source.column_indices for source in self.sources))

    def apply(self, get_column: Callable[[int], Value], math: Any) -> Value:
        """Compute the input, shape (rows,). `get_column` maps a column index to its values."""
        formula = FORMULAS[self.formula]
        if self.sources:
            sources = [source.apply(get_column, math) for source in self.sources]
            return formula(sources, self.constants, math)
        return formula(get_column(self.column_index), self.constants, math)


class TransformGroup(NamedTuple):
    """Transforms of one formula, which one call computes together.

    input_indices: (transforms,), their positions among the network's inputs.
    stacked: a transform whose column index and constants have one row per member of the group.
    """

    input_indices: Array
    stacked: InputTransform


def group_transforms(transforms: Sequence[InputTransform]) -> list[TransformGroup]:
    """Group `transforms` by formula. A lookup or a derived input is a group of its own."""
    groups = []
    indices_by_formula = defaultdict(list)
    for index, transform in enumerate(transforms):
        if transform.sources or transform.formula == "look_up":
            groups.append(TransformGroup(np.array([index]), transform))
        else:
            indices_by_formula[transform.formula].append(index)
    for indices in indices_by_formula.values():
        members = [transforms[index] for index in indices]
        column_indices: Any = np.array([member.column_index for member in members])
        constants: Any = tuple(np.array([member.constants for member in members]).T[..., None])
        stacked = members[0]._replace(column_index=column_indices, constants=constants)
        groups.append(TransformGroup(np.array(indices), stacked))
    return groups
