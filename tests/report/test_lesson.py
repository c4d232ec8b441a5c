"""The lesson, in a browser."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from layout_checks import VIEWPORT_WIDTHS, assert_valid_layout
from report.figures import read_forward_formulas, render_all_figures, wait_for_plot

from glassnet.report.lesson import Lesson

TERM_PATTERNS = [
    *("rows?", "inputs?", "class(es)?", "targets?", "neurons?", "weights?", "bias(es)?"),
    *("activations?", "sigmoids?", "costs?", "train(ing|ed)?", "epochs?", "networks?", "layers?"),
    *("hidden", "hidden space", "decision boundary", "linear", "loss(es)?", "binary log loss"),
    *("grid search", "derivatives?", "gradients?", "gradient descent", "learning rates?"),
    *("plateaus?", "chain rule", "backpropagation", "error signal", "matri(x|ces)"),
    *("finite differences", "landscape", "minim(um|a)", "penalty", "restarts?", "Adam"),
    *("batch(es)?", "standardiz(ing|ed)", "overfitting", "ReLU", "regression", "tanh"),
    *("saddle", "flat valley", "curvatures?", "Hessian", "eigenvalues?", "sharpness"),
    *("layer norm", "residual connections?", "gains?", "shifts?", "seeds?", "n", "u", "γ", "β"),
    *(r"w\d_\d\d", "ln", "x", "y", "z", "J", "w", "W", "k", "T", "η", "δ", "Σ", "⊙"),
]

# All text in reading order, including that of the charts. A heading may announce a term.
READ_TEXT_NODES_SCRIPT = """() => {
    const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
    const nodes = [];
    while (walker.nextNode()) {
        const { data, parentElement } = walker.currentNode;
        if (parentElement.closest("h1, h2, style")) continue;
        nodes.push({ text: data, isDefinition: Boolean(parentElement.closest("dfn")) });
    }
    return nodes;
}"""


@pytest.fixture(scope="module")
def lesson_url(tmp_path_factory):
    path = tmp_path_factory.mktemp("lesson") / "lesson.html"
    Lesson().create_page().save(path)
    return path.as_uri()


def render_figures(page):
    for figure in page.locator("figure").all():
        wait_for_plot(page, figure)


def test_layout_terms_and_formulas(open_page, lesson_url):
    """One page serves all checks, because loading and drawing it takes seconds."""
    page = open_page(lesson_url)
    for width in sorted(VIEWPORT_WIDTHS, reverse=True):
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))")
        render_figures(page)
        assert_valid_layout(page)
    assert_terms_are_defined_at_first_use(page)
    assert_formulas_reproduce_the_prediction(page)
    render_all_figures(page)  # which switches each figure to its last variant
    assert_valid_layout(page)


def assert_terms_are_defined_at_first_use(page):
    text_nodes = page.evaluate(READ_TEXT_NODES_SCRIPT)
    for pattern in TERM_PATTERNS:
        expression = re.compile(rf"(?<!\w)(?:{pattern})(?!\w)", re.IGNORECASE * (len(pattern) > 1))
        uses = [node for node in text_nodes if expression.search(node["text"])]
        assert uses and uses[0]["isDefinition"], f"{pattern}: first used in {uses[:1]}"

    # One notation: the network's outputs are a, and only a single point has a loss.
    assert not re.search(r"σ|(?<!\w)h[₁₂12]?(?!\w)", " ".join(node["text"] for node in text_nodes))
    assert "loss" not in " ".join(page.locator("figure").all_text_contents()).lower()


def assert_formulas_reproduce_the_prediction(page):
    activations = []
    for (bias, *terms, z), (_, a) in read_forward_formulas(page, example_index=1):
        weights = terms[::2]
        inputs = terms[1::2]
        assert inputs == ([0.55] if len(activations) < 2 else activations)
        assert bias + np.dot(weights, inputs) == pytest.approx(z, abs=1e-3)
        assert 1 / (1 + math.exp(-z)) == pytest.approx(a, abs=1e-4)
        activations.append(a)
    assert activations[-1] == pytest.approx(0.913, abs=5e-4)


def test_lesson_json_matches_the_reference_values(run_cli):
    results = json.loads(run_cli("lesson --json").stdout)
    expected_weights = [-6.618653, 9.041238, 3.436564, -11.766914, 4.380490, -9.789240, -9.784952]
    assert results["descent"] == {
        "weights": pytest.approx(expected_weights, abs=1e-6),
        "cost": pytest.approx(0.418921, abs=1e-6),
    }
    assert results["grid"]["cost"] == pytest.approx(0.501329, abs=1e-6)

    results = json.loads(run_cli("lesson --json --epochs 1 --out lesson.html").stdout)
    assert results["descent"]["cost"] == pytest.approx(4.261671)
    html = Path("lesson.html").read_text("utf-8")
    assert "After 1 epoch the network has a cost of 4.262" in html
