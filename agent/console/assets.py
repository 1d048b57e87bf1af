"""Scripts, styles and the icon. Their address changes with them, so a browser may keep them."""

from __future__ import annotations

import hashlib
from pathlib import Path

FOLDER = Path(__file__).parent / "static"
DIGEST = hashlib.sha256(b"".join(each.read_bytes() for each in sorted(FOLDER.iterdir())))
ADDRESS = f"/static/{DIGEST.hexdigest()[:12]}"
CACHE_CONTROL = "max-age=31536000, immutable"
