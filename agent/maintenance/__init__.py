"""Look after the archive: verify, back up, restore, expire and erase."""
