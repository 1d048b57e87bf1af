"""A clinician's contours, carried from a planning CT onto a later CT or onto a T2."""
