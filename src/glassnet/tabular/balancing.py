"""Rescales a log-link model so that its predictions add up to the training total."""

from dataclasses import replace
from functools import partial

import numpy as np

from glassnet.engine.interface import Dataset
from glassnet.tabular.config import EncodedDataset
from glassnet.tabular.model import TableModel
from glassnet.training.blocks import BlockDataset
from glassnet.utils.typing import Array


def balance_totals(model: TableModel, data: EncodedDataset | BlockDataset) -> TableModel:
    """Return `model` with one factor per target that equates the predicted and observed totals.

    Early stopping and averaging on the log scale both bias the total, by up to 20% for
    heavy-tailed claims. A model without a log link is returned unchanged.

    data: the rows that `model` was trained on. Their target encodings and text scores are out of
        fold, so the factor also holds for new rows.
    """
    target = model.target
    if not target.loss.has_log_link:
        return model
    task = partial(_compute_totals, model)
    observed, predicted = (
        data.sum_over_blocks(task) if isinstance(data, BlockDataset) else task(data)
    )
    factors = np.where(observed > 0, observed / predicted, 1.0)
    return replace(model, target=replace(target, scale=target.scale * factors))


def _compute_totals(model: TableModel, block: EncodedDataset | Dataset) -> tuple[Array, Array]:
    """Return the weighted sums (outputs,) of the encoded targets and of the networks' outputs."""
    assert isinstance(block.x, np.ndarray) and block.y is not None
    weights = np.ones(len(block.x)) if block.row_weights is None else block.row_weights
    weights = weights.astype(float)
    outputs = model.blend_network_outputs(block.x)
    return weights @ block.y.reshape(len(weights), -1), weights @ outputs
