"""Stretches of time, each a pair of the ledger's milliseconds."""

FOREVER = float("inf")


def gaps(start, end, spans):
    """The stretches of [start, end] that lie in none of `spans`."""
    for low, high in sorted(span for span in spans if span[1] > start and span[0] < end):
        if low > start:
            yield start, low
        start = max(start, high)
    if start < end:
        yield start, end


def longest_gap(start, end, spans):
    return max((high - low for low, high in gaps(start, end, spans)), default=0)


def overlaps(start, end, spans):
    return any(low <= end and start <= high for low, high in spans)


def during(steps, start, end):
    """The values that a series of (time, value) took between two times."""
    before = [value for at, value in steps if at < start]
    return before[-1:] + [value for at, value in steps if start <= at <= end]
