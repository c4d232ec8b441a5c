"""Values whose magnitudes are too far from 1 for a network's initial weights and learning rate."""

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.diagnosis.finding import Finding
from glassnet.utils.formatting import format_number
from glassnet.utils.typing import Array

_MAX_MAGNITUDE = 30  # of a column's 90th percentile
_MIN_MAGNITUDE = 0.01  # of the largest value in any column


def is_well_scaled(values: Array) -> bool:
    """Return whether the columns of `values` (rows, columns) have magnitudes near 1."""
    is_too_small = 0 < np.abs(values).max() < _MIN_MAGNITUDE
    return bool(_compute_scales(values).max() <= _MAX_MAGNITUDE and not is_too_small)


def detect_unscaled_inputs(context: InspectionContext) -> Finding | None:
    """Report inputs that are not well scaled. Embeddings take category indices, so are exempt."""
    if context.architecture.embeddings or is_well_scaled(context.x):
        return None
    input_index = _compute_scales(context.x).argmax()
    largest = format_number(np.abs(context.x[:, input_index]).max())
    return Finding(
        trouble="unscaled inputs",
        evidence=f"{context.input_names[input_index]} has magnitudes of up to {largest}; "
        "networks learn best from magnitudes near 1.",
        remedy="Standardize each column, or scale it to run from 0 to 1.",
    )


def _compute_scales(values: Array) -> Array:
    return np.asarray(np.quantile(np.abs(values.astype(float)), 0.9, axis=0))
