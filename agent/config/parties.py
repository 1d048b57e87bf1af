"""The peers and folders that images come from, and that results go to."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from agent.common.structure_names import GLANDS, standard_name
from agent.config.section import AeTitle, Host, Label, Place, Port, Section
from agent.config.structure_set import Byte
from agent.config.web import Endpoint

Modality = Literal["RTSTRUCT", "SEG", "SR", "REG", "REG-rigid", "MAP"]
BUILT_IN = (*GLANDS, "Glnd_Tubarial_L", "Glnd_Tubarial_R", "Bone_Mandible", "Brainstem")


class Appearance(Section):
    """How a destination wants one structure."""

    name: Label | None = None
    """The name that this destination gets for the structure, in at most 16 ASCII characters."""
    type: Annotated[str, StringConstraints(pattern=r"^[A-Z0-9_ ]{1,16}$")] | None = None
    """Its RTROIInterpretedType, such as `"AVOIDANCE"`."""
    colour: tuple[Byte, Byte, Byte] | None = None
    """Its red, green and blue, each from 0 to 255."""


class Party(Section):
    """Something that images come from, or that results go to."""

    rules: tuple[str, ...] | None = None
    """The rules that its series may trigger. Without this key, all may be."""
    send: tuple[Modality, ...] = ()
    """The objects that it gets. `"REG"` is both registration objects, `"REG-rigid"` is the rigid
    one alone, and `"MAP"` is the Parametric Maps of a DCE study."""
    send_images: bool = False
    """Send it the scan too, before the contours."""
    holes: Literal["nested", "keyhole"] = "nested"
    """`"nested"` writes a hole as a contour within a contour. `"keyhole"` joins the two by a
    slit."""
    structures: Mapping[str, Appearance] = {}
    """The names, types and colours that it gets in place of the usual ones."""

    @model_validator(mode="after")
    def is_consistent(self) -> Self:
        if self.send_images and not self.send:
            raise ValueError("`send_images` needs `send`")
        if len(set(self.send)) < len(self.send):
            raise ValueError("`send` names an object twice")
        for name in self.structures:
            # Any other name may be a plug-in's, or a site's own model's.
            standard = standard_name(name)
            if standard in BUILT_IN and standard != name:
                raise ValueError(f"no structure is called `{name}`. Did you mean `{standard}`?")
        labels = [
            (appearance.name or name).casefold() for name, appearance in self.structures.items()
        ]
        if len(set(labels)) < len(labels):
            raise ValueError("two structures are given one name")
        return self


class Peer(Party):
    ae_title: AeTitle
    """Its AE title."""
    host: Host
    """Its one address or host name. It may connect only from there."""
    port: Port | None = None
    """Where it takes DICOM. `send`, `retrieve` and `answer_commitment` need it."""
    tls: bool = False
    """Call it over TLS, and take its calls only on `listen.tls_port`."""
    retrieve: Literal["get", "move"] | None = None
    """Makes it a PACS from which the node fetches, by C-GET or by C-MOVE."""
    ask_commitment: bool = False
    """Ask it to confirm, by storage commitment, that it has kept each result."""
    commitment_minutes: float = Field(default=10, gt=0, le=7 * 24 * 60)
    """A confirmation is overdue after this time."""
    answer_commitment: bool = False
    """When it asks, confirm which of its objects the node has stored."""

    @model_validator(mode="after")
    def can_be_called(self) -> Self:
        for key in ("send", "retrieve", "answer_commitment"):
            if self.port is None and getattr(self, key):
                raise ValueError(f"a peer with `{key}` needs a `port`")
        if self.ask_commitment and not self.send:
            raise ValueError("`ask_commitment` needs `send`")
        return self


class Dicomweb(Party, Endpoint):
    retrieve: bool = False
    """Makes it a PACS from which the node fetches, by QIDO-RS and WADO-RS."""

    @model_validator(mode="after")
    def has_a_use(self) -> Self:
        if bool(self.url) != bool(self.send or self.retrieve):
            raise ValueError("`url` goes with `send`, `retrieve = true` or both")
        if not (self.url or self.inbound_token_file):
            raise ValueError("it needs a `url` to be called at, or an `inbound_token_file`")
        return self


class Folder(Party):
    path: Place
    """The folder. It must exist."""
    watch: bool = False
    """Take DICOM files and zip files from it."""
    remove: bool = False
    """Delete each file from a watched folder once it is in the archive."""

    @model_validator(mode="after")
    def goes_one_way(self) -> Self:
        if self.watch == bool(self.send):
            raise ValueError("a folder needs either `watch = true` or `send`")
        if self.remove and not self.watch:
            raise ValueError("`remove` is for a folder with `watch = true`")
        return self
