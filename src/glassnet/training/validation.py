"""Validation losses for the training loop."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from glassnet.cluster.executor import Executor
from glassnet.errors import InputError
from glassnet.training.blocks import TrainingData
from glassnet.training.loop import Validator
from glassnet.training.objective import Objective
from glassnet.utils.typing import Array


def create_validator(
    objective: Objective, validation: Any, member_count: int, executor: Executor
) -> Validator:
    """Return a validator for the `validation` argument of `train`.

    validation: (x, y) or (x, y, row_weights), or a list with one such tuple per member.
    """
    is_per_member = isinstance(validation, list) and all(type(item) is tuple for item in validation)
    items = validation if is_per_member else [validation]
    if not all(isinstance(item, tuple | list) and len(item) in (2, 3) for item in items):
        raise InputError("validation must be (x, y) or (x, y, row_weights)")
    if is_per_member and len(items) != member_count:
        raise InputError(f"validation has {len(items)} sets for {member_count} member(s)")
    try:
        datasets = [objective.prepare_dataset_or_blocks(executor, *item) for item in items]
    except InputError as error:
        raise InputError(f"in the validation data, {error}") from None
    return partial(compute_validation_losses, objective, datasets)


def compute_validation_losses(
    objective: Objective, datasets: Sequence[TrainingData], members: Array, weight_history: Array
) -> Array:
    """Return the losses (epochs, members) of `weight_history` (epochs, members, M).

    datasets: one for all members, or one per member of the population.
    members: the indices in the population of those in `weight_history`.
    """
    if len(datasets) == 1:
        weights = weight_history.reshape(-1, weight_history.shape[2])
        return objective.compute_losses(weights, datasets[0]).reshape(weight_history.shape[:2])
    losses = [
        objective.compute_losses(weight_history[:, column], datasets[member])
        for column, member in enumerate(members)
    ]
    return np.stack(losses, axis=1)
