"""Compiles the evaluation kernel in a second process, while the first compiles that of training.

LLVM compiles on one core, and Numba allows one compilation per process at a time.
"""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from glassnet.engine.cpu import host
from glassnet.engine.cpu.evaluation import forward
from glassnet.engine.cpu.kernels.epochs import run_training
from glassnet.engine.cpu.threads import count_usable_cores
from glassnet.nn.architecture import Architecture


@contextmanager
def precompile_evaluation(dtype_names: Sequence[str]) -> Iterator[None]:
    """Fill the disk cache for `dtype_names` during the block, if training is not yet compiled.

    It only saves time: a kernel that is not in the cache when it is needed is compiled as usual.
    """
    if not run_training.has_empty_cache() or count_usable_cores(host.CORE_COUNT) < 2:
        yield
        return
    command = [sys.executable, "-P", "-m", __name__, *dtype_names]
    null = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=null, stdout=null, stderr=null) as process:
        try:
            yield
        finally:
            process.kill()


if __name__ == "__main__":
    for dtype_name in sys.argv[1:]:
        weights = np.zeros((1, 2), dtype_name)
        forward(Architecture((1, 1), ("identity",)), weights, np.zeros((1, 1), dtype_name))
