"""Underfitting and overfitting. Each is reported only if something else demonstrably does better.

The two have opposite remedies and the same symptom on new rows, so without the training loss the
finding is often "inconclusive".
"""

import numpy as np

from glassnet.analysis.diagnosis.evidence import Evidence, clip_outliers, is_mean_above
from glassnet.analysis.diagnosis.finding import Finding
from glassnet.analysis.diagnosis.reference import AffineFit
from glassnet.analysis.diagnosis.scaling import is_well_scaled

# Fractions of the baseline's loss:
_MIN_VALIDATION_RISE = 0.1
_MIN_GENERALIZATION_GAP = 0.3
_MIN_GAIN = 0.02  # over the baseline; a model with less has learned nothing
_MAX_NOISE_GAIN = 0.1  # on the training rows, of a regularized model whose target is noise
_MEMORIZED_LOSS_RATIO = 0.4  # of the reference's loss

_MIN_CALIBRATED_SLOPE = 0.95  # an overfitted network's outputs on new rows need shrinking
_MIN_WEAK_GAIN_FRACTION = 1 / 3  # of the reference's gain, for a network to have learned the signal
_MIN_BIAS_FRACTION = 2 / 3  # of the excess over the reference's loss

_LOSS_UNITS = "of that of a constant prediction"
_OVERFITTING_REMEDY = (
    "Stop training earlier, add an L2 penalty or weight decay, use fewer neurons, or add rows."
)


def detect_poor_fit(evidence: Evidence, cause: Finding | None) -> Finding | None:
    """Report how the network fits badly, if it does.

    cause: a problem that was already found, and that would explain underfitting.
    """
    if evidence.has_constant_target:
        return _detect_constant_model(evidence)
    if evidence.has_failed_on_few_rows:
        symptom = f"The training loss is {evidence.format_loss(evidence.loss)} {_LOSS_UNITS}."
        return Finding("underfitting", symptom, _suggest_underfitting_remedy(evidence, cause))
    if not evidence.is_comparable:
        return None
    finding = _detect_holdout_gap(evidence)
    if finding is None and evidence.is_worse_than_reference:
        finding = _detect_bias(evidence) or _explain_poor_loss(evidence, cause)
    if finding := finding or _detect_gap(evidence):
        return finding
    may_fit_noise = (
        evidence.context.provenance.seen == "all"
        and evidence.loss > (1 - _MAX_NOISE_GAIN) * evidence.baseline_loss
    )
    if evidence.is_no_better_than_baseline or may_fit_noise:
        return _explain_small_gain(evidence, cause)
    return _detect_memorization(evidence)


def _detect_constant_model(evidence: Evidence) -> Finding | None:
    """Tell training rows with one target value from a selection of new rows that have one."""
    context = evidence.context
    is_training_target = context.provenance.seen == "all"
    if context.provenance.seen == "unknown" and evidence.may_be_training_rows:
        # A network that has seen other targets predicts them on the other side of the origin.
        predictions = context.predict_rows(context.x)
        mirrored_predictions = context.predict_rows(-context.x)
        is_training_target = context.table_model is None and np.allclose(
            predictions.mean(axis=0), mirrored_predictions.mean(axis=0), rtol=0.05, atol=0.01
        )
    if not is_training_target:
        return None
    return Finding(
        trouble="nothing to learn",
        evidence="All these rows have the same target.",
        remedy="Add rows with other target values.",
    )


def detect_validation_rise(evidence: Evidence) -> Finding | None:
    """Report an earlier epoch that was better on the validation rows, but not on the others."""
    validation_curve = evidence.validation_curve
    training_curve = evidence.training_curve
    if not (validation_curve.size and training_curve.size and evidence.is_comparable):
        return None
    # The validation curve may have started later than training did.
    best_index = int(validation_curve.argmin()) - len(validation_curve)
    rise = validation_curve[-1] - validation_curve[best_index]
    # A training loss is a mean over its epoch, so an early one may be above those weights' loss.
    earlier_loss = min(training_curve[best_index], validation_curve[best_index])
    has_training_loss_fallen = training_curve[-1] < earlier_loss
    if rise < _MIN_VALIDATION_RISE * evidence.baseline_loss or not has_training_loss_fallen:
        return None
    return Finding(
        trouble="overfitting",
        evidence=f"The loss on held-out rows rose from "
        f"{evidence.format_loss(validation_curve[best_index])} to "
        f"{evidence.format_loss(validation_curve[-1])} {_LOSS_UNITS}, while the training loss fell "
        f"from {evidence.format_loss(training_curve[best_index])} to "
        f"{evidence.format_loss(training_curve[-1])}.",
        remedy=_OVERFITTING_REMEDY,
    )


def _detect_holdout_gap(evidence: Evidence) -> Finding | None:
    holdout_context = evidence.context.holdout
    if holdout_context is None:
        return None
    holdout = Evidence(holdout_context)
    if not holdout.is_comparable or not holdout.is_worse_than_reference:
        return None
    return _detect_gap(holdout, rows_name="held-out rows")


def _detect_gap(evidence: Evidence, rows_name: str = "these rows") -> Finding | None:
    """The loss is far above the training loss, and the reference does at least as well."""
    training_loss = evidence.training_loss
    if training_loss is None or evidence.loss < evidence.reference_loss:
        return None
    # Unless the training rows were fitted better than these rows allow, a shift is as likely.
    if _is_early_stopped(evidence) or training_loss > evidence.reference_loss - evidence.margin:
        return None
    min_gap = _MIN_GENERALIZATION_GAP * evidence.baseline_loss
    if evidence.is_worse_than_reference:
        min_gap = evidence.margin
    if not is_mean_above(evidence.losses, training_loss + min_gap):
        return None
    return Finding(
        trouble="overfitting",
        evidence=f"{evidence.describe_losses(rows_name)} On its training rows the network has only "
        f"{evidence.format_loss(training_loss)}.",
        remedy=f"{_OVERFITTING_REMEDY} That assumes that these rows have the same source as the "
        "training rows.",
    )


def _is_early_stopped(evidence: Evidence) -> bool:
    """Whether these are the weights with the lowest validation loss."""
    curve = evidence.validation_curve
    return bool(evidence.context.curves.best_epoch and curve.size and curve[-1] == curve.min())


def _detect_bias(evidence: Evidence) -> Finding | None:
    """The network orders the rows well, but is off by a constant."""
    is_classifier = bool(evidence.context.classes)
    if not is_classifier and evidence.may_be_training_rows:
        return None
    unbiased_loss = float(evidence.recalibrate_outputs(fits_slope=False).losses.mean())
    excess = evidence.loss - evidence.reference_loss
    if (
        evidence.loss - unbiased_loss < _MIN_BIAS_FRACTION * excess
        or unbiased_loss > evidence.reference_loss + evidence.margin
        or unbiased_loss > (1 - _MIN_GAIN) * evidence.baseline_loss
    ):
        return None
    losses = (
        f"The loss is {evidence.format_loss(evidence.loss)} {_LOSS_UNITS}, and would be "
        f"{evidence.format_loss(unbiased_loss)}"
    )
    if not is_classifier:
        return Finding(
            trouble="shifted rows",
            evidence=f"{losses} if one number were added to every prediction.",
            remedy="Check the target's units, or train again with rows like these.",
        )
    return Finding(
        trouble="biased probabilities",
        evidence=f"{losses} if the probabilities matched the class frequencies of these rows.",
        remedy="That is expected after training with class weights, on rows with other class "
        "frequencies, or for too few epochs. Train longer, or calibrate on rows like these.",
    )


def _explain_poor_loss(evidence: Evidence, cause: Finding | None) -> Finding:
    """Attribute a loss that is clearly above the reference's."""
    symptom = evidence.describe_losses()
    training_loss = evidence.training_loss
    if training_loss is None:
        calibration = evidence.recalibrate_outputs(fits_slope=True)
        if not _needs_shrinking(evidence.loss, calibration, _MIN_GAIN * evidence.baseline_loss):
            return Finding("underfitting", symptom, _suggest_underfitting_remedy(evidence, cause))
        return Finding(
            trouble="inconclusive",
            evidence=f"{symptom} The model has no record of its training loss.",
            remedy="Train it, if it has not been trained. Otherwise inspect it on its training "
            "rows: a low loss there means overfitting or shifted rows, and a high one "
            "underfitting.",
        )

    # If the training loss is nearer to this loss than to the reference's, it is the main cause.
    if training_loss > (clip_outliers(evidence.losses).mean() + evidence.reference_loss) / 2:
        return Finding("underfitting", symptom, _suggest_underfitting_remedy(evidence, cause))
    return _detect_gap(evidence) or Finding(
        trouble="inconclusive",
        evidence=f"{symptom} On its training rows the network has "
        f"{evidence.format_loss(training_loss)}.",
        remedy="Check whether these rows come from the same source as the training rows. "
        "If they do, train on more rows, or stop training earlier.",
    )


def _needs_shrinking(loss: float, calibration: AffineFit, min_gain: float) -> bool:
    """Whether smaller outputs would lower `loss` by `min_gain`, as they do after overfitting."""
    gain = loss - float(calibration.losses.mean())
    return calibration.slope < _MIN_CALIBRATED_SLOPE and gain >= min_gain


def _suggest_underfitting_remedy(evidence: Evidence, cause: Finding | None) -> str:
    if cause:
        return f"Correct the {cause.trouble} first."
    context = evidence.context
    objective = context.objective
    is_linear_output = context.architecture.activations[-1] == "identity"
    if is_linear_output and not is_well_scaled(context.y):
        return "Standardize the target: networks learn best from magnitudes near 1."
    remedy = "Train for more epochs, try another learning rate, or use more neurons."
    has_hidden_layer = len(context.architecture.sizes) > 2
    if not has_hidden_layer:
        remedy = "Add a hidden layer, train for more epochs, or try another learning rate."
    if objective.l1 or np.any(objective.l2):
        lowering = "Lower the penalty on the weights."
        return lowering if evidence.has_shrunk_weights else f"{remedy} Or lower the penalty."
    # Weight decay is not recorded.
    if evidence.has_shrunk_weights and has_hidden_layer:
        return f"{remedy} The weights have shrunk, so lower any penalty or weight decay first."
    return remedy


def _explain_small_gain(evidence: Evidence, cause: Finding | None) -> Finding | None:
    """Judge a loss near the baseline's. On rare events, even the true model gains only 1% or 2%.

    One member's variance can cancel so small a gain, so an ensemble is judged as a whole.
    """
    context = evidence.context
    holdout = context.holdout and Evidence(context.holdout)
    if evidence.has_signal or (holdout and holdout.is_comparable and holdout.has_signal):
        min_gain = _MIN_WEAK_GAIN_FRACTION * (evidence.baseline_loss - evidence.reference_loss)
        loss = evidence.whole_model_loss
        if evidence.baseline_loss - loss > min_gain:
            return None
        is_training_rows = context.provenance.seen == "all"
        if is_training_rows or not _needs_shrinking(
            loss, evidence.whole_model_calibration, min_gain
        ):
            remedy = _suggest_underfitting_remedy(evidence, cause)
            return Finding("underfitting", evidence.describe_losses(), remedy)
    return Finding(
        trouble="inconclusive",
        evidence=f"{evidence.describe_losses()} Either the network "
        "has not learned, or the columns say little about the target.",
        remedy="Try more rows, more informative columns, or another learning rate.",
    )


def _detect_memorization(evidence: Evidence) -> Finding | None:
    """Report a suspiciously low loss on what may be the training rows."""
    context = evidence.context
    can_memorize = context.architecture.weight_count > context.total_row_count
    has_unseen_loss = evidence.validation_curve.size or context.holdout
    advantage = evidence.reference_loss - evidence.loss
    if (
        can_memorize
        and evidence.may_be_training_rows
        and not has_unseen_loss
        and evidence.loss < _MEMORIZED_LOSS_RATIO * evidence.reference_loss
        and advantage > _MIN_GENERALIZATION_GAP * evidence.baseline_loss
    ):
        return Finding(
            trouble="inconclusive",
            evidence=f"{evidence.describe_losses()} If the network was "
            "trained on them, it has enough weights to have memorized them.",
            remedy="Inspect it on rows that it was not trained on, to check for overfitting.",
        )
    return None
