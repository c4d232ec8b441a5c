"""A worked example as HTML formulas."""

from dataclasses import dataclass

from markupsafe import Markup

from glassnet.analysis.context import InspectionContext
from glassnet.analysis.worked import WorkedExample
from glassnet.nn.losses import get_loss
from glassnet.report.templating import format_operand, render_template


@dataclass
class RenderedExample:
    """A worked example that a notebook displays as HTML.

    numbers: every value in the formulas.
    html: the formulas, as an HTML fragment with MathML.
    """

    numbers: WorkedExample
    html: Markup

    def _repr_html_(self) -> str:
        return str(self.html)


def render_worked_example(
    context: InspectionContext, example: WorkedExample, include_backward: bool = True
) -> RenderedExample:
    """Render `example`, which was computed from `context`.

    include_backward: whether the backward pass and the weight update follow the forward pass.
    """
    # With its canonical output activation, a loss has the delta a - y.
    is_linear_regression = (
        example.loss_name == "squared_error" and example.layers[-1].activation == "identity"
    )
    delta_is_residual = (
        is_linear_regression or get_loss(context.objective.loss).output_activation is not None
    )
    html = render_template(
        "worked.html",
        example=example,
        layer_sizes=context.architecture.sizes,
        layer_options=context.architecture.layer_options,
        include_backward=include_backward,
        prediction_summary=_format_prediction(context, example),
        loss_description=_describe_loss(context, example),
        delta_is_residual=delta_is_residual,
    )
    return RenderedExample(numbers=example, html=html)


def _describe_loss(context: InspectionContext, example: WorkedExample) -> str:
    name = example.loss_name.replace("_", " ")
    if example.loss_name == "squared_error":
        name = "half the squared error"
    return (
        name
        if context.classes or context.target.scale[0] == 1
        else f"{name}, in standardized units"
    )


def _format_prediction(context: InspectionContext, example: WorkedExample) -> str:
    if context.classes:
        class_index = int(example.prediction.argmax())
        return (
            f"So the network predicts {context.classes[class_index]}, with probability "
            f"{format_operand(example.prediction[class_index])}; "
            f"the truth is {context.classes[int(example.truth)]}."
        )
    output_neurons = example.layers[-1].neurons
    output = output_neurons[0].output
    prediction = format_operand(example.prediction[0])
    if len(output_neurons) == 1 and output != example.prediction[0]:  # the target is standardized
        mean = format_operand(context.target.offset[0])
        scale = format_operand(context.target.scale[0])
        formula = f"{mean} + {scale} · {format_operand(output)}"
        if (knees := context.target.knees) is not None:
            formula = f"{format_operand(knees[0])} · sinh({formula})"
        prediction = f"{formula} = {prediction}"
    return f"So the network predicts {prediction}; the truth is {format_operand(example.truth)}."
