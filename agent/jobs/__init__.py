"""From an order for work to a result that is released, held or skipped."""
