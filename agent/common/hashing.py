"""Hashes by which the index knows work that it has seen before."""

from __future__ import annotations

import hashlib
import json


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
