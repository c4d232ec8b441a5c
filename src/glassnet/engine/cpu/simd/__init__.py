"""The instructions that Numba lacks, emitted as LLVM IR: vectors, register tiles and atomics.

This code runs at compile time. A function that takes a `builder` emits instructions; if it is
decorated with `@instruction`, kernels call it without that argument.
"""
