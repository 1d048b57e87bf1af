"""The one way to give up deliveries. `status` lists them from the entries that it leaves."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.states import OUTSTANDING, DeliveryState
from agent.archive.tables import Delivery, Job


def cancel_deliveries(
    db: Session, deliveries: Iterable[Delivery], why: str, actor: str = audit.NODE
) -> int:
    """Cancel those that have not been sent. Returns how many they were."""
    unsent = [each for each in deliveries if each.state in OUTSTANDING]
    objects: dict[tuple[Job, str], dict[str, str]] = defaultdict(dict)
    for delivery in unsent:
        delivery.state, delivery.message = DeliveryState.CANCELLED, why
        objects[delivery.job, delivery.destination][delivery.modality] = delivery.sop_uid
    for (job, destination), uids in objects.items():
        details = {"job": job.id, "destination": destination, "objects": uids}
        # As a remark, since a verdict's reasons may quote the scan's headers.
        audit.record(db, audit.SENDING_CANCELLED, actor, job.series, why, **details)
    return len(unsent)
