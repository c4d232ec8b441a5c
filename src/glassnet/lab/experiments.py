"""The guided experiments. The link `#experiment=NAME` opens one; a test checks each claim."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class ExperimentStep(NamedTuple):
    """One run of an experiment.

    label: the text of the button that starts it.
    claim: what the page shows when it ends.
    changes: its settings, on top of the experiment's.
    starts_at_highest_minimum: start from the worst of the random restarts, not from the seed.
    """

    label: str
    claim: str
    changes: Mapping[str, Any] = {}
    starts_at_highest_minimum: bool = False


class Experiment(NamedTuple):
    """A question, and the runs that answer it.

    settings: the fields of `Settings` that all steps share.
    epochs: the length of each step.
    """

    title: str
    introduction: str
    settings: Mapping[str, Any]
    epochs: int
    steps: list[ExperimentStep]

    def get_step_settings(self, step_index: int) -> dict[str, Any]:
        """Return the settings of `steps[step_index]` that differ from the defaults."""
        return {**self.settings, **self.steps[step_index].changes}


EXPERIMENTS = {
    "xor": Experiment(
        title="Why XOR needs a hidden layer",
        introduction="One neuron splits the plane with a straight line, and no line separates "
        "these two classes.",
        settings={"data": "xor", "rate": 0.01},
        epochs=200,
        steps=[
            ExperimentStep(
                "No hidden layer",
                "The loss stays above 0.65. Guessing 50% for every row gives 0.69.",
                {"hidden": []},
            ),
            ExperimentStep(
                "Four hidden neurons",
                "Each draws its own line, and the output combines them: test accuracy exceeds 95%.",
                {"hidden": [4]},
            ),
        ],
    ),
    "learning-rate": Experiment(
        title="Learning rate",
        introduction="Each update moves the weights against the gradient, by the gradient times "
        "the learning rate. These runs differ in nothing else.",
        settings={"data": "circle", "hidden": [4], "optimizer": "sgd"},
        epochs=100,
        steps=[
            ExperimentStep(
                "Too low: 0.001",
                "The loss falls, but so slowly that it is still above 0.6.",
                {"rate": 0.001},
            ),
            ExperimentStep("Suitable: 0.1", "The loss falls below 0.1.", {"rate": 0.1}),
            ExperimentStep(
                "Too high: 100",
                "The updates overshoot: the loss jumps around, and ends higher than it started.",
                {"rate": 100},
            ),
        ],
    ),
    "overfitting": Experiment(
        title="Overfitting",
        introduction="A network with 337 weights can memorize 50 noisy rows. The test rows, "
        "which it never trains on, show what that costs.",
        settings={
            "data": "circle",
            "noise": 0.5,
            "split": 0.1,
            "seed": 2,
            "hidden": [16, 16],
            "rate": 0.01,
        },
        epochs=1000,
        steps=[
            ExperimentStep(
                "No penalty",
                "The training loss falls below 0.1, while the test loss turns and rises above 1.",
            ),
            ExperimentStep(
                "An L2 penalty of 0.01",
                "The training loss stays above 0.1, but the test loss ends below 0.6.",
                {"l2": 0.01},
            ),
        ],
    ),
    "vanishing-gradients": Experiment(
        title="Vanishing gradients",
        introduction="On its way back, the error signal δ is multiplied by each layer's slope, and "
        "the gradient shrinks with it. A sigmoid's slope is at most 0.25, and that of tanh at "
        "most 1. Watch each layer's δ in the network's diagram.",
        settings={
            "data": "circle",
            "hidden": [6] * 7,
            "activation": "sigmoid",
            "optimizer": "sgd",
            "rate": 0.03,
        },
        epochs=200,
        steps=[
            ExperimentStep(
                "Seven sigmoid layers",
                "The first layer's δ is under 0.01% of the last layer's, and the loss stays "
                "above 0.65.",
            ),
            ExperimentStep(
                "Seven tanh layers",
                "From the same weights, the loss falls below 0.1.",
                {"activation": "tanh"},
            ),
            ExperimentStep(
                "Sigmoid with layer norm",
                "The first layer's δ grows, but is still under 0.1% of the last layer's, and the "
                "loss stays above 0.65.",
                {"layer_norm": True},
            ),
            ExperimentStep(
                "Sigmoid with residuals",
                "Residual connections carry δ around each layer: the first layer's is over 10% of "
                "the last layer's, and the loss falls below 0.1.",
                {"residual": True},
            ),
            ExperimentStep(
                "Sigmoid with both",
                "The loss falls below 0.1 in less than half as many epochs as in step 4.",
                {"layer_norm": True, "residual": True},
            ),
        ],
    ),
    "minima": Experiment(
        title="Several minima",
        introduction="Gradient descent only goes downhill, so where it ends depends on where it "
        "starts.",
        settings={"data": "lecture"},
        epochs=1000,
        steps=[
            ExperimentStep(
                "A good start",
                "The network finds the interval, and the loss falls below 0.05.",
            ),
            ExperimentStep(
                "The worst of 24 random starts",
                "It finds only one end of the interval. More training leaves the loss above 0.4.",
                starts_at_highest_minimum=True,
            ),
        ],
    ),
}
