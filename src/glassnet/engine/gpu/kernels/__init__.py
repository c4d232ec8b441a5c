"""The Triton code that is written by hand, because it is the same for every architecture.

A tile is rows × neurons. A value per row is rows × 1, and a value per neuron is a vector, so both
broadcast against it. A kernel's argument `name_ptr` points to the job's buffer of that name.
"""
