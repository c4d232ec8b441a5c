"""The training loop, and the public `Layer`, `Network`, `Population` and `grid_search`.

Shapes: P is the number of members of a population, and M the number of weights of one member.
"""

from glassnet.training import schedules

__all__ = ["schedules"]
