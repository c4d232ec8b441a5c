"""The parts of a frame that assess a run: its scores, its gradients and its diagnosis."""

import numpy as np

from glassnet.analysis import diagnosis, health, performance
from glassnet.lab.encoding import JsonObject
from glassnet.lab.layer_options import describe_options, select_flags
from glassnet.lab.run import TrainingRun
from glassnet.lab.settings import Settings

_MIN_DIAGNOSIS_EPOCH = 50
# The library's remedies name options that the page lacks, such as weight decay.
_REMEDIES = {
    "divergence": "Lower the learning rate tenfold, and press Reset.",
    "overfitting": "Raise the L2 penalty, remove neurons, or drag the timeline back to the lowest "
    "test loss.",
    "underfitting": "Train longer, try another learning rate, or add neurons or inputs.",
    "vanishing gradients": "Remove layers, or choose another activation.",
    "dead units": "Lower the learning rate and press Reset, or choose leaky relu or silu.",
    "unscaled inputs": "Clear the squared and multiplied inputs.",
    "shifted rows": "Check the table's units and source. If they are right, train on these rows.",
    "biased probabilities": "Raise “Train on”.",
    "inconclusive": "Try another learning rate, more neurons or other inputs, and compare.",
}


def build_scores(run: TrainingRun) -> JsonObject:
    """Score the network on the training rows, and on the test rows if there are any."""
    contexts = {"training": run.create_context()}
    if run.dataset.test:
        contexts["test"] = run.create_context(use_test_rows=True)
    columns = []
    for name, context in contexts.items():
        scores = performance.compute_performance(context).scores
        values = {score.name: np.array(score.model) for score in scores}
        columns.append({"name": name, "row_count": len(context.x), "values": values})
    return {"epoch": run.current.epoch, "origin": run.origin, "columns": columns}


def build_gradients(run: TrainingRun) -> JsonObject:
    """Return the root mean square of each layer's δ, the gradient by its pre-activations.

    The gradient by the weights is a sum over the rows, which cancels on a plateau.
    """
    return {"magnitudes": health.compute_health(run.create_context()).deltas[-1]}


def build_diagnosis(run: TrainingRun) -> JsonObject | None:
    """Return the findings, and the checks that these rows do not allow; None if it is too early."""
    if run.current.epoch < _MIN_DIAGNOSIS_EPOCH and not run.diverged_epoch:
        return None
    context = run.create_context(use_test_rows=True, with_curves=True)
    findings = diagnosis.diagnose_training(context, health.compute_health(run.create_context()))
    unchecked = diagnosis.find_unchecked_problems(context)
    unchecked.pop("shifted rows", None)  # a random split has no shift
    described: list[JsonObject] = []
    for finding in findings:
        remedy = _get_remedy(finding.trouble, run.current.settings)
        if finding.trouble == "underfitting" and described:  # causes come first
            remedy = f"Correct the {findings[0].trouble} first."
        described.append(finding._replace(remedy=remedy)._asdict())
    return {"findings": described, "unchecked": unchecked}


def _get_remedy(trouble: str, settings: Settings) -> str:
    """Return advice that the page's controls can follow, or "" if there is none."""
    remedy = _REMEDIES.get(trouble, "")
    if trouble == "vanishing gradients":
        flags = select_flags(settings)
        if "residual" not in flags and len(settings.hidden) > 1:
            remedy += " Or turn on residual connections, between layers of one size."
        if "layer_norm" in flags:
            remedy = describe_options(settings).layer_norm or remedy
    if trouble in ("underfitting", "inconclusive") and not settings.hidden:
        remedy = "Add a hidden layer, or other inputs."
    if trouble in ("underfitting", "inconclusive", "divergence") and (settings.l1 or settings.l2):
        remedy += " A large L1 or L2 penalty has this effect too."
    return remedy
