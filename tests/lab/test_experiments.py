"""Each guided experiment, run through its link and its buttons, shows what its text claims."""

import numpy as np
import pytest
from playwright.sync_api import expect

from glassnet.lab.experiments import EXPERIMENTS


class StepResult:
    """The claim of a step, and the numbers that the page has when the step ends."""

    def __init__(self, lab, claim):
        self.claim = claim
        self.epochs, self.train_losses, self.test_losses = np.array(lab["timeline"], float).T
        self.train_loss = self.train_losses[-1]
        self.test_loss = self.test_losses[-1]
        self.scores = lab["scores.columns.at(-1).values"]
        self.deltas = lab["gradients.magnitudes"]
        self.output_curves = lab["output.curves"]
        self.troubles = [finding["trouble"] for finding in lab["diagnosis.findings"]]


@pytest.fixture
def run_experiment(open_lab):
    """Provide a function that runs all steps of an experiment, and returns their results."""

    def run_steps(name):
        experiment = EXPERIMENTS[name]
        lab = open_lab()
        lab.page.select_option("#speed", "0")
        lab.page.get_by_role("link", name=experiment.title).click()
        expect(lab.page.locator("#experiment-panel h2")).to_have_text(experiment.title)
        results = []
        for index, step in enumerate(lab.page.locator("#experiment-steps .field").all()):
            step.locator("button").click()
            # Every step but the first pins the previous one.
            lab.wait_until(f"frame.pins.length == {index} && frame.epoch == {experiment.epochs}")
            expect(lab.page.locator("#play")).to_contain_text("Play")
            lab.wait_until(f"frame.scores.epoch == {experiment.epochs}")
            results.append(StepResult(lab, step.locator("small").inner_text()))
        return results

    return run_steps


def test_xor_needs_a_hidden_layer(run_experiment):
    linear, hidden = run_experiment("xor")
    assert "stays above 0.65" in linear.claim and linear.train_losses.min() > 0.65
    assert "exceeds 95%" in hidden.claim and hidden.scores["accuracy"] > 0.95


def test_learning_rate_can_be_too_low_or_too_high(run_experiment):
    low, suitable, high = run_experiment("learning-rate")
    assert "still above 0.6" in low.claim and 0.6 < low.train_loss < low.train_losses[0]
    assert "below 0.1" in suitable.claim and suitable.train_loss < 0.1
    assert "ends higher than it started" in high.claim and high.train_loss > high.train_losses[0]
    assert "jumps around" in high.claim and (np.diff(high.train_losses) > 0).any()
    assert (suitable.troubles, high.troubles) == ([], ["divergence"])


def test_penalty_prevents_overfitting(run_experiment):
    free, penalized = run_experiment("overfitting")
    assert "falls below 0.1" in free.claim and free.train_loss < 0.1
    assert "rises above 1" in free.claim and free.test_loss > 1 > free.test_losses.min()
    assert "stays above 0.1" in penalized.claim and penalized.train_losses.min() > 0.1
    assert "ends below 0.6" in penalized.claim and penalized.test_loss < 0.6
    assert free.troubles == ["overfitting"]


def test_gradients_vanish_in_sigmoid_layers(run_experiment):
    sigmoid, tanh, layer_norm, residual, both = run_experiment("vanishing-gradients")
    assert "under 0.01%" in sigmoid.claim and sigmoid.deltas[0] < 1e-4 * sigmoid.deltas[-1]
    assert sigmoid.deltas == sorted(sigmoid.deltas)
    assert "above 0.65" in sigmoid.claim and sigmoid.train_losses.min() > 0.65
    assert "below 0.1" in tanh.claim and tanh.train_loss < 0.1
    assert sigmoid.troubles[0] == "vanishing gradients"

    sigmoid_ratio, layer_norm_ratio, residual_ratio = (
        result.deltas[0] / result.deltas[-1] for result in (sigmoid, layer_norm, residual)
    )
    assert "still under 0.1%" in layer_norm.claim and sigmoid_ratio < layer_norm_ratio < 1e-3
    assert "above 0.65" in layer_norm.claim and layer_norm.train_losses.min() > 0.65
    assert "over 10%" in residual.claim and residual_ratio > 0.1
    assert "below 0.1" in residual.claim and residual.train_loss < 0.1
    assert (residual.troubles, both.troubles) == ([], [])


def test_the_start_determines_the_minimum(run_experiment):
    good, worst = run_experiment("minima")

    def count_decision_boundaries(result):
        return np.count_nonzero(np.diff(np.array(result.output_curves[-1]) > 0.4))

    assert "below 0.05" in good.claim and good.train_loss < 0.05
    assert "above 0.4" in worst.claim and worst.train_losses.min() > 0.4
    assert "only one end" in worst.claim
    assert [count_decision_boundaries(result) for result in (good, worst)] == [2, 1]
