"""Generates the Triton source of a job, with every shape as a constant.

`statements.py` translates an architecture's stages. `on_chip.py` puts all statements into one
kernel, and `layered.py` splits them into one kernel per matrix product.
"""
