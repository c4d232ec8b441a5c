"""The Jinja environment. It escapes every value except `Markup`, and rejects undefined names."""

import math
from typing import Any

import jinja2
from markupsafe import Markup

from glassnet.report.style import format_weight_name
from glassnet.utils.formatting import format_number


def format_operand(value: float) -> str:
    """Format `value` with five significant digits, enough to repeat a calculation by hand."""
    if not math.isfinite(value):
        return "too large"
    return f"{value + 0.0:.5g}".replace("-", "−")  # adding 0.0 turns -0.0 into 0.0


def _format_metric(value: float) -> str:
    return format_number(value) if math.isfinite(value) else "too large"


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("glassnet.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
_ENVIRONMENT.filters |= {
    "format_operand": format_operand,
    "format_metric": _format_metric,
    "format_weight_name": format_weight_name,
}


def render_template(template_name: str, **variables: Any) -> Markup:
    """Render the file `template_name` of the templates directory with `variables`."""
    return Markup(_ENVIRONMENT.get_template(template_name).render(variables))
