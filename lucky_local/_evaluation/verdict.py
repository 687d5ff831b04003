"""What a comparison means, in sentences that the CLI, the UI and reports share."""

from lucky_local._core.formatting import count
from lucky_local._evaluation.comparison import SIGNIFICANT, Comparison


def lines(found: Comparison, a: str = "A", b: str = "B") -> list[str]:
    """The verdict, and then what qualifies it. `a` and `b` are what to call the versions."""
    return [conclusion(found, a, b), *caveats(found, a, b)]


def conclusion(found: Comparison, a: str = "A", b: str = "B") -> str:
    if not found.cases:
        if found.a.failed:
            return f"Both versions failed on every case that they share ({found.a.failed:,})."
        return (
            "The versions have no scored dataset case in common. Run both on the same cases, and "
            "record dataset_record_id and fitness."
        )
    if not found.flipped:
        return f"{a} and {b} scored the same on every case."
    if found.verdict == "unclear":
        return (
            f"The difference may be noise: chance could split cases {found.won:,} to "
            f"{found.lost:,} (p is not below {SIGNIFICANT}). More cases may tell."
        )
    is_better = found.verdict == "better"
    text = f"{b} is {found.verdict}: it {'wins' if is_better else 'loses'} more cases than chance "
    text += "is likely to explain."
    should_be_higher = is_better != found.minimize
    difference = found.mean_difference or 0
    disagrees = difference <= 0 if should_be_higher else difference >= 0
    # Where failures decide, the mean of the other cases need not agree.
    if disagrees and (difference or found.a.failed == found.b.failed):
        direction = "higher" if should_be_higher else "lower"
        text += f" But its mean score is no {direction}: read the flips."
    return text


def caveats(found: Comparison, a: str = "A", b: str = "B") -> list[str]:
    notes = [
        f"{label} failed on {count(side.failed, 'case')}."
        for label, side in ((a, found.a), (b, found.b))
        if side.failed and found.cases
    ]
    if notes:
        notes.append("A failed case is lost against one that was scored.")
        notes = [" ".join(notes)]
    if found.sequential:
        notes.append("The p-value allows for stopping early, so there is no interval.")
    return notes
