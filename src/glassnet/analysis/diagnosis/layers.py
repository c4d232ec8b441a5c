"""Layers that do not learn: vanishing gradients and dead units."""

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.diagnosis.evidence import Evidence
from glassnet.analysis.diagnosis.finding import Finding
from glassnet.analysis.health import LayerHealth
from glassnet.analysis.layers import find_two_neuron_norm
from glassnet.tabular.linear_network import is_linear_model

_MIN_DELTA_RATIO = 1e-3
_MIN_LAYER_COUNT = 3  # with fewer, depth is not the cause
_MAX_DEAD_FRACTION = 0.5


def detect_vanishing_gradients(evidence: Evidence, health: LayerHealth) -> Finding | None:
    """Report an error signal that is negligible by the time it reaches the first layer."""
    deltas = health.scale_free_deltas[-1]
    if len(deltas) < _MIN_LAYER_COUNT:
        return None
    ratio = deltas[0] / deltas[-1]
    # A large penalty blocks the signal too, but has another remedy.
    if not ratio < _MIN_DELTA_RATIO or evidence.has_shrunk_weights:
        return None
    return Finding(
        trouble="vanishing gradients",
        evidence=f"The error signal in the first layer is {ratio:.1g} times that in the last, "
        "so the first layer barely learns.",
        remedy=_suggest_gradient_remedy(evidence.context),
    )


def _suggest_gradient_remedy(context: InspectionContext) -> str:
    if layer := find_two_neuron_norm(context.architecture):
        return f"Widen layer {layer}: layer norm keeps only which of its two neurons is larger."
    remedy = "Use fewer layers, ReLU or SiLU instead of sigmoid and tanh, and Adam."
    has_residual = any(options.residual for options in context.architecture.layer_options)
    if has_residual or context.table_model:  # which has no such option
        return remedy
    return f"{remedy} Or add residual connections."


def detect_dead_units(evidence: Evidence, health: LayerHealth) -> Finding | None:
    """Report a hidden layer in which most neurons have a negligible derivative for every row."""
    if (model := evidence.context.table_model) and is_linear_model(model):
        return None  # its neurons are not trained, and only select and clip a regression
    dead_fractions = health.dead[-1]
    # A few rows, or those of one class, need not activate every neuron.
    is_representative = evidence.has_varied_rows or evidence.is_training_rows
    if not is_representative or dead_fractions.max(initial=0) < _MAX_DEAD_FRACTION:
        return None
    # Weight decay removes the neurons that a simple or noisy target does not need.
    is_harmless = evidence.is_comparable and not evidence.is_worse_than_reference
    if is_harmless and evidence.has_decayed_neurons(int(dead_fractions.argmax())):
        return None
    return Finding(
        trouble="dead units",
        evidence=f"{dead_fractions.max():.0%} of layer {dead_fractions.argmax() + 1}'s neurons "
        "are saturated for every row, so their weights get almost no gradient.",
        remedy="Lower the learning rate, scale the inputs, or use leaky ReLU or SiLU.",
    )
