"""Rows that are not distributed as the training rows were, and whether the loss shows it."""

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.diagnosis.evidence import Evidence, is_mean_above
from glassnet.analysis.diagnosis.finding import Finding
from glassnet.preprocessing.shift import ColumnShift, ShiftDetector, describe_shifts
from glassnet.tabular.model import TableModel
from glassnet.utils.formatting import format_number

# If no column has shifted, the loss must double and rise by this fraction of the baseline's.
_MIN_UNEXPLAINED_RISE = 0.3

_REMEDY = (
    "Check that the units and the source of the data are those of training. If they are, train "
    "again with rows like these."
)


def detect_shift(evidence: Evidence, *, is_overfitted: bool) -> Finding | None:
    """Report rows that are unlike the training rows, with the columns that differ.

    Values that never occurred in training are always reported. A selection of familiar values,
    such as the rows of one class, is reported only if the network does worse on it.

    is_overfitted: whether overfitting is already known, which explains a higher loss as well.
    """
    context = evidence.context
    if context.provenance.seen == "all":
        return None
    if context.table_model is None:
        finding = _detect_input_shift(evidence, is_overfitted)
    else:
        finding = _detect_column_shift(evidence, context.table_model)
    return finding if finding or is_overfitted else _detect_unexplained_shift(evidence)


def _detect_column_shift(evidence: Evidence, model: TableModel) -> Finding | None:
    """Compare each column with the training statistics of a table model."""
    variables = evidence.context.variables
    category_labels = [variable.categories for variable in variables]
    detector = ShiftDetector(model.encoder, model.near_distances, category_labels)
    detector.add_rows(evidence.context.matrix)
    shifts = detector.find_shifts()
    if not shifts:
        return None
    loss_rise = _describe_loss_rise(evidence, has_shifted_columns=True)
    is_poor_fit = evidence.is_comparable and evidence.is_worse_than_reference
    if not (loss_rise or is_poor_fit or any(shift.is_novel for shift in shifts)):
        return None
    description = f"{loss_rise} These columns differ from training: {describe_shifts(shifts)}"
    return Finding("shifted rows", description.lstrip(), _REMEDY)


def _detect_input_shift(evidence: Evidence, is_overfitted: bool) -> Finding | None:
    """Without training statistics, assume standardized inputs if at least half look that way."""
    shifts = _find_nonstandard_inputs(evidence.context)
    if not shifts or not evidence.is_comparable:
        return None
    inputs = describe_shifts(shifts)
    loss_rise = _describe_loss_rise(evidence, has_shifted_columns=True)
    if 2 * len(shifts) <= len(evidence.context.input_names):
        if loss_rise:
            assumption = "The other inputs look standardized; if all were, these have shifted:"
            return Finding("shifted rows", f"{loss_rise} {assumption} {inputs}", _REMEDY)
    elif not loss_rise:
        return None
    if is_overfitted or not evidence.is_worse_than_reference:
        return None
    return Finding(
        trouble="inconclusive",
        evidence=f"{evidence.describe_losses()} These inputs are not standardized: {inputs}",
        remedy="If they were standardized in training, these rows have shifted. Otherwise "
        "standardize them, train again, and repeat the diagnosis.",
    )


def _detect_unexplained_shift(evidence: Evidence) -> Finding | None:
    loss_rise = _describe_loss_rise(evidence, has_shifted_columns=False)
    if not loss_rise:
        return None
    explanation = "No column explains that, so the target may follow another rule in these rows."
    return Finding("shifted rows", f"{loss_rise} {explanation}", _REMEDY)


def _describe_loss_rise(evidence: Evidence, has_shifted_columns: bool) -> str:
    """Compare the loss with the recorded one; return "" unless it is clearly higher."""
    if not evidence.is_comparable:
        return ""
    if evidence.validation_curve.size:
        rows_name = "validation"
        recorded_loss = evidence.validation_curve[-1]
    elif evidence.training_curve.size and has_shifted_columns:  # or else it may be overfitting
        rows_name = "training"
        recorded_loss = evidence.training_curve[-1]
    else:
        return ""
    min_rise = evidence.margin
    if not has_shifted_columns:
        min_rise = max(recorded_loss, _MIN_UNEXPLAINED_RISE * evidence.baseline_loss)
    if not is_mean_above(evidence.losses, recorded_loss + min_rise):
        return ""
    description = (
        f"The loss is {format_number(evidence.loss)} on these rows, "
        f"against {format_number(recorded_loss)} on the {rows_name} rows"
    )
    if evidence.loss > evidence.baseline_loss:
        description += "; a constant prediction would do better"
    return f"{description}."


def _find_nonstandard_inputs(context: InspectionContext) -> list[ColumnShift]:
    """At most half of a standardized input's values are above 1, or below -1 (Cantelli)."""
    shifts = []
    for name, values in zip(context.input_names, context.x.T, strict=True):
        candidates = [
            ColumnShift(name, int((values > 1).sum()), len(values), "are above 1", False),
            ColumnShift(name, int((values < -1).sum()), len(values), "are below -1", False),
        ]
        shifts += [shift for shift in candidates if shift.is_significant]
    return shifts
