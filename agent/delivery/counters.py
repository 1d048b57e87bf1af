"""What the running node counts for itself, since the index does not keep it."""

from prometheus_client import Counter

DELIVERY_FAILURES = Counter(
    "contourd_delivery_failures",
    "Tries at sending that did not end in a stored object.",
    ["destination"],
    registry=None,
)
