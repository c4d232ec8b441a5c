"""Compilation and the kernel cache. Most tests need a fresh process."""

import ast
import os
import shutil
import subprocess
from types import FunctionType
from typing import NamedTuple

import numba
import numpy as np
import pytest
from cases import ROOT, run_python

from glassnet.engine.cpu import precompile
from glassnet.engine.cpu.compiler import KernelEntryPoint

PACKAGE_DIRECTORY = ROOT / "src" / "glassnet"
PRINT_LEAKY_RELU = (
    "from glassnet import Layer; print(Layer(1, 1, 'leaky_relu', weights=[[1]])([-100])[0, 0])"
)


class Job(NamedTuple):
    workspaces: np.ndarray


def store_thread_index(job, thread_index):
    job.workspaces[0] = thread_index


@pytest.fixture
def package_copy(tmp_path):
    """A copy of the package's directory, which a test may edit."""
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "src" / "glassnet", ignore=ignore)


def test_heavy_dependencies_are_imported_lazily():
    modules = run_python("-c", "import glassnet, sys; print(*sys.modules)").stdout.split()
    assert not {"numpy", "numba", "polars", "sklearn"} & set(modules)
    program = PRINT_LEAKY_RELU + "; import sys; print(*sys.modules)"
    modules = run_python("-c", program).stdout.split()
    assert not {"polars", "sklearn", "rich"} & set(modules)


def list_qualified_names(path):
    """Return the dotted names that a source file imports or accesses."""
    names = []
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom():
                names += [f"{node.module}.{alias.name}" for alias in node.names]
            case ast.Attribute():
                names.append(ast.unparse(node))
    return names


def test_only_the_compiler_module_uses_numba_core():
    users = {
        path.relative_to(PACKAGE_DIRECTORY).as_posix()
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if any(name.startswith("numba.core") for name in list_qualified_names(path))
    }
    assert users == {"engine/cpu/compiler.py"}


def test_cache_is_reused_until_a_formula_changes(tmp_path):
    """The copy starts with the package's own cache, which saves the test one compilation."""
    run_python("-c", PRINT_LEAKY_RELU, NUMBA_CACHE_DIR="")
    package_copy = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "glassnet")

    def run_copy():
        result = run_python("-c", PRINT_LEAKY_RELU, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR="")
        return result.stdout, result.stderr

    assert run_copy() == ("-1.0\n", "")
    activations = package_copy / "nn" / "activations.py"
    activations.write_text(activations.read_text("utf-8").replace("0.01", "0.02"), "utf-8")
    stdout, stderr = run_copy()
    assert stdout == "-2.0\n" and "compiling" in stderr and "once" in stderr
    assert run_copy() == ("-2.0\n", "")


def test_custom_formula_is_cached_by_its_graph(tmp_path):
    program = """
import sys, numpy
from glassnet.engine.cpu.linking import link_activation
from glassnet.nn.activations import resolve_activation

for slope in map(float, sys.argv[1:]):
    link_activation(resolve_activation(lambda z, math: (slope * z, slope)), numpy.dtype("f4"))
"""
    environment = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    logs = [run_python("-c", program, *slopes, **environment).stdout for slopes in [[2], [2, 3]]]
    counts = [(log.count("data loaded"), log.count("data saved")) for log in logs]
    assert counts == [(0, 1), (1, 1)]


def test_damaged_or_unwritable_cache_costs_only_a_compilation(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "DEBUG_CACHE", 1)

    def create_entry_point():
        return KernelEntryPoint(FunctionType(store_thread_index.__code__, globals()))

    def run_kernel():
        """Load or compile a new entry point, as a new process would; return what it printed."""
        job = Job(np.zeros(1))
        create_entry_point().compile_for(job)(job, 7)
        assert job.workspaces[0] == 7
        return "".join(capsys.readouterr())

    assert create_entry_point().has_empty_cache()
    assert "data saved" in run_kernel()
    assert not create_entry_point().has_empty_cache()
    (path,) = tmp_path.rglob("*.nb?")
    content = path.read_bytes()
    middle = len(content) // 2
    for damaged in (b"", content[:middle], content[:middle] + bytes(99) + content[middle + 99 :]):
        path.write_bytes(damaged)
        assert "data saved" in run_kernel()
        assert "data saved" not in run_kernel()
    path.unlink()
    path.mkdir()  # unlike a file without permissions, this stops root too
    assert "set NUMBA_CACHE_DIR" in run_kernel()


def test_second_process_compiles_evaluation_only_for_an_empty_cache(monkeypatch, tmp_path):
    processes = []
    popen = subprocess.Popen

    def start_process(command, **_):
        environment = os.environ | {"NUMBA_DEBUG_CACHE": "1"}
        processes.append(popen(command, stdout=subprocess.PIPE, env=environment, cwd=tmp_path))
        return processes[-1]

    (tmp_path / "numpy.py").write_text("raise SystemExit('a file of the user was imported')")
    monkeypatch.setattr(subprocess, "Popen", start_process)
    monkeypatch.setattr(precompile, "count_usable_cores", lambda core_count: 2)
    monkeypatch.setattr(KernelEntryPoint, "has_empty_cache", lambda self: False)
    with precompile.precompile_evaluation(["float32"]):
        assert not processes
    monkeypatch.setattr(KernelEntryPoint, "has_empty_cache", lambda self: True)
    with precompile.precompile_evaluation(["float32", "float64"]):
        assert processes[0].communicate()[0].count(b"run_evaluation") == 2
    with precompile.precompile_evaluation(["float32"]):
        pass
    assert [process.returncode == 0 for process in processes] == [True, False]


def test_cache_hash_covers_kernel_sources_but_not_the_gpu_engine(package_copy):
    program = """
import sys
from pathlib import Path
from glassnet.engine.cpu.compiler import hash_kernel_sources

package_directory = Path(sys.argv[1])
for path in package_directory.rglob("*.py"):
    previous_hash = hash_kernel_sources()
    path.write_bytes(path.read_bytes() + b"\\n")
    hash_kernel_sources.cache_clear()
    if hash_kernel_sources() != previous_hash:
        print(path.relative_to(package_directory).as_posix())
"""
    result = run_python("-c", program, package_copy, PYTHONPATH=str(package_copy.parent))
    hashed_files = set(result.stdout.split())
    all_files = {path.relative_to(package_copy).as_posix() for path in package_copy.rglob("*.py")}
    kernel_sources = ("nn/", "engine/interface.py", "engine/cpu/")
    assert hashed_files == {name for name in all_files if name.startswith(kernel_sources)}
    assert any(name.startswith("engine/gpu/") for name in all_files - hashed_files)


def test_runs_without_a_writable_cache_directory():
    result = run_python(
        "-c",
        PRINT_LEAKY_RELU + "; print(Layer(1, 1, 'elu', weights=[[1]])([-100])[0, 0])",
        # This locator finds no directory unless NUMBA_CACHE_DIR names one.
        NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator",
        NUMBA_CACHE_DIR="",
    )
    assert result.stdout == "-1.0\n-1.0\n"
    assert "NUMBA_CACHE_DIR" in result.stderr


@pytest.mark.parametrize(("cpu_features", "register_bytes"), [("", 16), ("+avx512f", 64)])
def test_kernels_are_correct_for_other_register_widths(cpu_features, register_bytes):
    """LLVM splits or widens the vectors for this machine, so NEON's and AVX-512's layouts run."""
    program = f"""
import sys, numba, pytest

# The engine reads the features on import. Numba must already have chosen the real processor.
numba.njit(lambda: 0)()
numba.config.CPU_FEATURES = {cpu_features!r}
from glassnet.engine.cpu import host

numba.config.CPU_FEATURES = None
assert host.VECTOR_BYTES == 2 * {register_bytes}
sys.exit(pytest.main(sys.argv[1:]))
"""
    paths = ["tests/engine/test_gradients.py", "tests/training/test_population.py"]
    paths.append("tests/engine/test_layer_parts.py")
    selection = "float32 and (tail or many_weight or any_mix or test_population)"
    result = run_python("-c", program, "-q", "-k", selection, *paths, cwd=ROOT)
    assert "passed" in result.stdout
