"""The node's own tables: its ports, its jobs, its limits and what it keeps."""

from __future__ import annotations

from pydantic import Field

from agent.config.section import AeTitle, Host, Place, Port, Section
from agent.config.web import WebPort
from pipelines.imaging.device_choice import Choice


class Listen(Section):
    ae_title: AeTitle = "CONTOURD"
    """The node's AE title. Callers must use it."""
    host: Host = "127.0.0.1"
    """The address to listen on. `"0.0.0.0"` lets other machines connect."""
    port: Port = 11112
    """The port for DICOM."""
    tls_port: Port | None = None
    """A second port, for DICOM over TLS. It needs `[tls]`."""
    quiet_seconds: float = Field(default=15, gt=0, le=86_400)
    """The node takes up a series once nothing has arrived for this long. A sender that pauses
    within a series gets three times its longest pause of the last day, up to ten times this value.
    Pauses of over 5 minutes are not counted."""


class Tls(Section):
    certificate: Place
    """The node's certificate for DICOM, as a PEM file. Both sides must show one."""
    key: Place
    """Its key, as a PEM file without a password."""
    authority: Place
    """The only certificate authority that is trusted, as a PEM file."""


class Console(WebPort):
    port: Port = 8080
    """The port of the console, `/healthz` and `/metrics`."""


class Jobs(Section):
    time_limit_seconds: float = Field(default=600, gt=0, le=86_400)
    """A job fails if its pipeline shows no progress for this long."""
    on_node: bool = True
    """`false` leaves all computing to workers on other machines."""
    device: Choice = "auto"
    """Where networks compute, also in `run` and `train`. `"cuda"` insists on a GPU. Work that does
    not fit in the GPU is done on the CPU. A plug-in chooses its own device."""


class Limits(Section):
    object_mb: int = Field(default=2000, ge=1, le=4000)
    """A larger object is refused."""
    associations: int = Field(default=64, ge=1, le=512)
    """The most associations and STOW-RS requests that are served at once."""
    least_free_gb: float = Field(default=2, ge=0)
    """With less free disk space, images are refused and watched folders wait."""
    pull_reserve_gb: float | None = Field(default=None, gt=0)
    """A pull stops while this much is still free, beyond `least_free_gb`. Without it, the reserve
    is 25 GB, or a tenth of the disk if that is less."""

    @property
    def object_bytes(self) -> int:
        return self.object_mb * 10**6

    @property
    def too_large(self) -> str:
        return f"it is larger than the limit of {self.object_mb} MB"

    @property
    def too_full(self) -> str:
        return f"The node's disk has under {self.least_free_gb:g} GB free."


class Retention(Section):
    days: float | None = Field(default=None, ge=1)
    """A study's files are removed this long after its last image arrived."""
    most_gb: float | None = Field(default=None, gt=0)
    """The most space that images may take. Series that match no rule go first, and then the oldest
    studies."""
    training_days: float | None = Field(default=None, ge=1)
    """How long training cases stay. `days` and `most_gb` do not apply to them."""
    unmatched_days: float | None = Field(default=None, ge=1)
    """How long a series stays if it matches no rule."""
