"""Every operation that a formula may use, rendered by NumPy, LLVM, Triton and ONNX."""

import json

import numpy as np
import pytest

from glassnet.engine import get_engine
from glassnet.engine.interface import Dataset
from glassnet.nn.architecture import Architecture
from glassnet.nn.formula import CONSTANT, PRIMITIVES, Formula
from glassnet.nn.losses import LossConfig
from glassnet.nn.tracing import trace_formula
from glassnet.storage.onnx_graph import GraphMath, Node, build_model

# With `math=numpy`, each of these is also its own reference.
OPERATIONS = {
    "arithmetic": lambda x, math: (2 - x) * (x + 0.1) / 3 - 1 / -x,
    "abs": lambda x, math: abs(x),
    "exp": lambda x, math: math.exp(x),
    "expm1": lambda x, math: math.expm1(x),
    "log": lambda x, math: math.log(x),
    "log1p": lambda x, math: math.log1p(x),
    "logaddexp": lambda x, math: math.logaddexp(x, -x),
    "logaddexp of a constant": lambda x, math: math.logaddexp(0.0, x),
    "sqrt": lambda x, math: math.sqrt(x),
    "tanh": lambda x, math: math.tanh(x),
    "sin": lambda x, math: math.sin(x),
    "cos": lambda x, math: math.cos(x),
    "minimum": lambda x, math: math.minimum(0.5, x),
    "maximum": lambda x, math: math.maximum(x / 4, math.sqrt(x)),  # NaN in the second operand
    "comparisons": lambda x, math: 1 * (x < 1) + 2 * (x <= 1) + 4 * (x > 1) + 8 * (x >= 1),
    "equality": lambda x, math: 1 * (x == 1) + 2 * (x != -1),
    "logic": lambda x, math: math.where((x > 0) & ~(x > 2) | (x < -2), x, 7),
    "numeric condition": lambda x, math: math.where(x, 3, 5),
    "integer powers": lambda x, math: x**5 * x**0 + x**-2,
    "root": lambda x, math: x**0.5,
    "fractional power": lambda x, math: x**1.25,
    "constant base": lambda x, math: 2**x,
}
MAGNITUDES = np.array([1e-10, 1e-5, 0.01, 0.3, 0.75, 1, 1.5, 3, 4, 7, 20, 50, 2000.5])
SAMPLES = np.concatenate([MAGNITUDES, -MAGNITUDES, [0, np.nan]])


def select_operation(x, operation_index, math):
    """A loss whose "derivative" is one operation, so that a single compilation covers them all."""
    result = 0.0
    for index, operation in enumerate(OPERATIONS.values()):
        result = math.where(operation_index == index, operation(x, math), result)
    return x, result


def render_with_engine(formula, x, y, device):
    """x, y: operations × samples. The samples become the biases of one layer's neurons."""
    architecture = Architecture((1, x.shape[1]), ("identity",))
    loss = LossConfig(formula.name, custom_formula=formula)
    weights = np.column_stack([x[0], np.zeros_like(x[0])]).ravel()
    dataset = Dataset(np.zeros_like(y[:, :1]), y)
    arrays = get_engine(device).trace_tensors(architecture, loss, weights, dataset)
    return arrays[architecture.stages.layers[0].deltas]


def render_with_onnx(formula, x, y):
    onnxruntime = pytest.importorskip("onnxruntime")
    inputs = {name: Node("Input", x.dtype) for name in "xy"}
    _, result = formula(*inputs.values(), GraphMath(x.dtype))
    model = build_model(inputs, {"result": (result, ["rows"])})
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x, "y": y})[0]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the samples leave the domains
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("backend", "device"),
    [("numpy", "cpu"), ("llvm", "cpu"), ("triton", "cuda"), ("onnx", "cpu")],
    indirect=["device"],
)
def test_every_primitive_matches_numpy(backend, device, dtype):
    stored = json.dumps(trace_formula(select_operation, "x", "y").to_json(), allow_nan=False)
    formula = Formula.from_json(json.loads(stored), input_count=2)
    assert {node[0] for node in formula.nodes} == {CONSTANT, *PRIMITIVES}

    samples = SAMPLES.astype(dtype)
    x, y = np.meshgrid(samples, np.arange(len(OPERATIONS), dtype=dtype))
    if backend == "numpy":
        _, results = formula(x, y, np)
    elif backend == "onnx":
        results = render_with_onnx(formula, x.ravel(), y.ravel()).reshape(x.shape)
    else:
        results = render_with_engine(formula, x, y, device)

    for (name, operation), actual in zip(OPERATIONS.items(), results, strict=True):
        expected = operation(samples.astype(np.float64), np).astype(dtype)
        # exp multiplies its argument's rounding error by that argument.
        tolerance = {"rtol": 32 * np.finfo(dtype).eps, "atol": np.finfo(dtype).tiny}
        if name in ("sin", "cos"):  # ONNX Runtime has these only in float32
            tolerance["atol"] = 4 * np.finfo(np.float32 if backend == "onnx" else dtype).eps
        np.testing.assert_allclose(actual, expected, err_msg=name, **tolerance)
