"""The result of a check."""

from typing import NamedTuple


class Finding(NamedTuple):
    """A diagnosed problem.

    trouble: the problem's name, such as "overfitting"; "inconclusive" if there is a symptom, but
        the evidence does not identify its cause.
    evidence: the measurement that indicates it.
    remedy: what to change, or how to get the missing evidence.
    """

    trouble: str
    evidence: str
    remedy: str
