"""Divergence: the updates raise the training loss instead of lowering it."""

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.diagnosis.evidence import Evidence
from glassnet.analysis.diagnosis.finding import Finding
from glassnet.utils.formatting import format_number

_EXPLOSION_FACTOR = 5  # over the cost of untrained weights
# An epoch's mean cost understates an explosion that lasted a few steps, but the weights show it.
_HUGE_WEIGHT_GROWTH = 20
_HUGE_WEIGHTS_EXPLOSION_FACTOR = 1.5
_MIN_RISE = 0.1  # relative to the baseline's loss, or to the lowest cost if that is higher


def detect_overflow(context: InspectionContext) -> Finding | None:
    """Report a training run that ended in NaN or infinity."""
    epoch = context.curves.diverged_epoch
    if not epoch:
        return None
    return _create_finding(
        context,
        f"The numbers overflowed in epoch {epoch}. The charts end at the last finite weights.",
    )


def detect_rising_loss(evidence: Evidence) -> Finding | None:
    """Report a training loss that rose, if the network has not recovered from that."""
    context = evidence.context
    curve = evidence.training_curve
    if not np.isfinite(evidence.loss):
        return _create_finding(context, "The loss on these rows is not finite.")
    if not curve.size or not (evidence.is_comparable or evidence.has_failed_on_few_rows):
        # Without a baseline to compare with, only a large rise is reliable.
        costs = context.curves.loss[: context.curves.kept_epoch]
        if context.loss_floors.any():
            costs = curve
        if costs.size and costs[-1] > 2 * costs[0]:
            return _create_finding(context, _describe_rise(costs[0], costs[-1]))
        return None

    # A large penalty raises the cost too, but it shrinks the weights.
    if _has_recovered(evidence) or evidence.weight_growth < 1:
        return None
    untrained_cost = _estimate_untrained_cost(evidence)
    has_huge_weights = evidence.weight_growth > _HUGE_WEIGHT_GROWTH
    factor = _HUGE_WEIGHTS_EXPLOSION_FACTOR if has_huge_weights else _EXPLOSION_FACTOR
    if curve.max() > factor * untrained_cost:
        return _create_finding(
            context,
            f"The training loss reached {format_number(curve.max())}, where an untrained network "
            f"has about {format_number(untrained_cost)}, and the network has not recovered.",
        )

    # Each cost is compared with the lowest one before it. An early rise may have been outgrown.
    lowest_costs = np.minimum.accumulate(curve)
    # A penalty that was added later raises the loss too, but not above the baseline's.
    limits = lowest_costs + _MIN_RISE * np.maximum(lowest_costs, evidence.baseline_loss)
    limits = np.maximum(limits, (1 + _MIN_RISE) * evidence.baseline_loss)
    rises = np.flatnonzero(curve > limits)
    if rises.size and rises[-1] >= len(curve) // 2:
        return _create_finding(context, _describe_rise(lowest_costs[rises[-1]], curve[rises[-1]]))
    return None


def _has_recovered(evidence: Evidence) -> bool:
    """Whether the network does well on these rows, or on its training rows."""
    if evidence.has_failed_on_few_rows:
        return False
    is_poor_fit = evidence.is_no_better_than_baseline or evidence.is_worse_than_reference
    return (
        not is_poor_fit or evidence.training_curve[-1] < evidence.reference_loss - evidence.margin
    )


def _estimate_untrained_cost(evidence: Evidence) -> float:
    context = evidence.context
    cost = float(context.compute_costs(evidence.untrained_weights, evidence.dataset).max())
    row_count = evidence.row_count if context.objective.sums_loss else 1
    return cost / row_count - evidence.floor


def _describe_rise(earlier_cost: float, later_cost: float) -> str:
    return (
        f"The training loss rose from {format_number(earlier_cost)} to {format_number(later_cost)}."
    )


def _create_finding(context: InspectionContext, evidence: str) -> Finding:
    objective = context.objective
    remedy = "Lower the learning rate at least tenfold"
    if objective.l1 or np.any(objective.l2):
        remedy += ", lower the penalty on the weights if it is large"
    return Finding("divergence", evidence, f"{remedy}, and train again from the start.")
