"""The layers that the settings `layer_norm` and `residual` apply to, and what the page says of it.

A setting that cannot apply stays on, without effect. Otherwise two layers of one size could not be
resized one after the other.
"""

from typing import NamedTuple

from glassnet.analysis.layers import find_two_neuron_norm
from glassnet.errors import InputError
from glassnet.lab.settings import Settings
from glassnet.nn.architecture import Architecture, select_hidden_options
from glassnet.nn.layers import LayerOptions

_REQUIREMENTS = {
    "layer_norm": "hidden layers, each of at least 2 neurons",
    "residual": "two consecutive hidden layers of the same size",
}


class OptionNotes(NamedTuple):
    """A warning for each control, or ""."""

    layer_norm: str
    residual: str


def select_flags(settings: Settings) -> dict[str, bool]:
    """Return the arguments of `Network.of_sizes` for the settings that are on and can apply."""
    return {
        name: True
        for name in LayerOptions._fields
        if getattr(settings, name) and _can_apply(name, settings)
    }


def create_architecture(
    settings: Settings, input_count: int = 1, output_count: int = 1
) -> Architecture:
    """Return the sizes and layer options that `settings` select, without activations."""
    sizes = (input_count, *settings.hidden, output_count)
    options = select_hidden_options(sizes, *LayerOptions(**select_flags(settings)))
    return Architecture(sizes, (), layer_options=options)


def describe_options(settings: Settings) -> OptionNotes:
    """Return the warnings about settings that are on, but do not have their usual effect."""
    flags = select_flags(settings)
    notes = dict.fromkeys(_REQUIREMENTS, "")
    for name, requirement in _REQUIREMENTS.items():
        if getattr(settings, name) and name not in flags:
            notes[name] = f"No effect: it needs {requirement}."
    if layer := find_two_neuron_norm(create_architecture(settings)):
        notes["layer_norm"] = f"Widen layer {layer}: 2 neurons normalize to just −1 and 1."
    return OptionNotes(**notes)


def _can_apply(name: str, settings: Settings) -> bool:
    try:
        select_hidden_options((1, *settings.hidden, 1), *LayerOptions(**{name: True}))
    except InputError:
        return False
    return True
