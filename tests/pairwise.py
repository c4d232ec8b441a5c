"""Seeded selection of test cases in which each value of a factor meets each value of the others."""

import random
from itertools import combinations, product

_CANDIDATE_COUNT = 10


def select_pairwise_cases(factors, excluded_pairs=(), seed=0):
    """Return tuples with one value per factor, which together contain every pair of values.

    factors: {name: values}. Where no other value adds a pair, a case has the first.
    excluded_pairs: pairs of values that no case may contain, such as those that are refused, since
        a refusal would leave the other pairs of its case untested.
    """
    rng = random.Random(seed)
    levels = [[(name, value) for value in values] for name, values in factors.items()]
    excluded = set(map(frozenset, excluded_pairs))
    allowed = [
        frozenset(pair)
        for first, second in combinations(levels, 2)
        for pair in product(first, second)
        if frozenset(value for _, value in pair) not in excluded
    ]
    allowed_set = set(allowed)
    uncovered = set(allowed)

    def complete_case(pair):
        case = set(pair)
        for options in rng.sample(levels, len(levels)):
            if case.isdisjoint(options):
                pairs = {new: {frozenset([new, old]) for old in case} for new in options}
                valid = [option for option in options if pairs[option] <= allowed_set]
                case.add(max(valid, key=lambda option: len(pairs[option] & uncovered)))
        return case

    def find_new_pairs(case):
        return uncovered.intersection(map(frozenset, combinations(case, 2)))

    cases = []
    for pair in allowed:
        if pair in uncovered:
            candidates = [complete_case(pair) for _ in range(_CANDIDATE_COUNT)]
            case = max(candidates, key=lambda case: len(find_new_pairs(case)))
            uncovered -= find_new_pairs(case)
            cases.append(tuple(dict(case)[name] for name in factors))
    return cases
