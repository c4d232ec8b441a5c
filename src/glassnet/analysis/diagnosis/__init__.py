"""Checks for common training problems, each reported with evidence and a remedy.

docs/diagnosis.md has the method, and benchmarks/diagnosis.py measures its error rate.
"""

import numpy as np

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.diagnosis.divergence import detect_overflow, detect_rising_loss
from glassnet.analysis.diagnosis.evidence import (
    MIN_MINORITY_ROW_COUNT,
    MIN_ROW_COUNT,
    Evidence,
    count_minority_rows,
    get_validation_curve,
    has_enough_rows,
)
from glassnet.analysis.diagnosis.finding import Finding
from glassnet.analysis.diagnosis.fit import detect_poor_fit, detect_validation_rise
from glassnet.analysis.diagnosis.layers import detect_dead_units, detect_vanishing_gradients
from glassnet.analysis.diagnosis.scaling import detect_unscaled_inputs
from glassnet.analysis.diagnosis.shift import detect_shift
from glassnet.analysis.health import LayerHealth
from glassnet.utils.formatting import format_number

__all__ = ["CHECKED_PROBLEMS", "Finding", "diagnose_training", "find_unchecked_problems"]

CHECKED_PROBLEMS = (
    "divergence",
    "overfitting",
    "underfitting",
    "shifted rows",
    "vanishing gradients",
    "dead units",
    "unscaled inputs",
)


def diagnose_training(context: InspectionContext, health: LayerHealth) -> list[Finding]:
    """Return the problems of the network in `context`, causes first.

    A problem that is only the consequence of a reported one is omitted.

    health: the network's per-layer statistics.
    """
    with np.errstate(all="ignore"):  # a diverged network's losses overflow
        evidence = Evidence(context)
        findings = list(filter(None, _detect_problems(evidence, health)))
    if not evidence.floor:
        return findings
    note = f"Each loss is measured from that of a perfect fit, {format_number(evidence.floor)}."
    return [
        finding._replace(evidence=f"{finding.evidence} {note}")
        if " loss " in finding.evidence
        else finding
        for finding in findings
    ]


def _detect_problems(evidence: Evidence, health: LayerHealth) -> list[Finding | None]:
    context = evidence.context
    scaling = detect_unscaled_inputs(context)
    if divergence := detect_overflow(context) or detect_rising_loss(evidence):
        return [divergence, scaling]
    overfitting = detect_validation_rise(evidence)
    if shift := detect_shift(evidence, is_overfitted=overfitting is not None):
        return [shift, overfitting]
    dead_units = detect_dead_units(evidence, health)
    layers = dead_units or detect_vanishing_gradients(evidence, health)
    fit = None if overfitting else detect_poor_fit(evidence, cause=layers or scaling)
    if dead_units and fit:
        # Reviving the neurons changes the fit, so a second remedy would be premature.
        return [dead_units._replace(evidence=f"{dead_units.evidence} {fit.evidence}"), scaling]
    return [layers, scaling, overfitting, fit]


def find_unchecked_problems(context: InspectionContext) -> dict[str, str]:
    """Return the `CHECKED_PROBLEMS` that `context` cannot rule out, each with the reason."""
    reasons = {}
    seen = context.provenance.seen
    has_validation_loss = get_validation_curve(context).size > 0
    if not (has_validation_loss or context.holdout or seen == "none"):
        reasons["overfitting"] = "no rows are known to have been held out from training"
    if seen == "all":
        reasons["shifted rows"] = "these are the training rows"
    elif context.table_model is None:
        reasons["shifted rows"] = "the model stores no statistics of its training rows"

    fit_problems = ("overfitting", "underfitting")
    if not np.isfinite(context.loss_floors).all():
        loss_problems = ("divergence", *fit_problems)
        reasons |= dict.fromkeys(loss_problems, "the loss has no lower bound to compare it with")
    elif not has_enough_rows(len(context.x), context.training_weights):
        subject = "there are" if len(context.x) < MIN_ROW_COUNT else "the weight is on"
        reasons |= dict.fromkeys(fit_problems, f"{subject} fewer than {MIN_ROW_COUNT} rows")
    elif not np.ptp(context.y, axis=0).any():
        reasons |= dict.fromkeys(fit_problems, "all these rows have the same target")
    elif count_minority_rows(context.y) < MIN_MINORITY_ROW_COUNT:
        reason = f"fewer than {MIN_MINORITY_ROW_COUNT} rows differ from the most frequent target"
        reasons |= dict.fromkeys(fit_problems, reason)
    return reasons
