"""Statistics: the sign test, and 95% intervals for a mean."""

import math
import statistics
from collections.abc import Sequence

_SHIFT = 512
_Z = statistics.NormalDist().inv_cdf(0.975)
# The series below is good to four digits from seven degrees of freedom on.
_FEW_DEGREES = (12.70620, 4.30265, 3.18245, 2.77645, 2.57058, 2.44691)


def sign_test(won: int, lost: int) -> float:
    """The two-sided binomial probability of a split at least this uneven from a fair coin.

    Every term is summed. Floats with an exponent kept apart neither overflow nor grow long.
    """
    trials = won + lost
    ways = tail = 1.0
    exponent = 1 - trials
    for heads in range(min(won, lost)):
        ways = ways * (trials - heads) / (heads + 1)
        tail += ways
        if tail > 2.0**_SHIFT:
            ways, tail = math.ldexp(ways, -_SHIFT), math.ldexp(tail, -_SHIFT)
            exponent += _SHIFT
    return 1.0 if abs(won - lost) <= 1 else math.ldexp(tail, exponent)


def interval(differences: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval for their mean. One value says nothing of the spread."""
    count = len(differences)
    if count < 2:
        return None
    mean = statistics.fmean(differences)
    margin = _t_quantile(count - 1) * statistics.stdev(differences) / math.sqrt(count)
    return mean - margin, mean + margin


def pass_rate_interval(passes: Sequence[float]) -> tuple[float, float] | None:
    """Wilson's 95% interval for the mean of zeros and ones. Unlike Student's, it is never empty."""
    count, passed = len(passes), sum(passes)
    if not count:
        return None
    centre = (passed + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * math.sqrt(passed * (count - passed) / count + _Z**2 / 4) / (count + _Z**2)
    return max(0.0, centre - margin), min(1.0, centre + margin)


def _t_quantile(degrees: int) -> float:
    """The 97.5% point of Student's t, by the Cornish-Fisher expansion."""
    if degrees <= len(_FEW_DEGREES):
        return _FEW_DEGREES[degrees - 1]
    z = _Z
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return math.fsum(term / degrees**power for power, term in enumerate(terms))
