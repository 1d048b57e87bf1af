"""A clinician's contours, propagated from a planning CT onto a later CT or onto a T2."""
