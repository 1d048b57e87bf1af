"""Send an asymmetric phantom with known structures, to test a destination from end to end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk

from agent.archive import audit
from agent.archive.store import Archive
from agent.archive.tables.json_types import StructureSummary
from agent.common.disk import write_folder
from agent.config.schema import Config
from agent.delivery.channels import open_channel
from agent.delivery.pauses import require_destination
from agent.dicom.files import read_header
from agent.dicom.images.stacks import lay_out
from agent.dicom.write.header import Origin
from agent.dicom.write.synthetic import new_study, slices_of
from agent.dimse.scu import Fate, UnreachableError
from agent.reports.listings.answers import in_words
from agent.results.encodings import EXTRAS, Edition, encode_edition
from pipelines.contract import InputError
from pipelines.imaging.geometry import centroid, on_grid, upright, volume_cm3

PATIENT_ID = "CONTOURD-PHANTOM"
PIXEL_MM = 1
SLICE_MM = 2
SHAPE = (60, 160, 200)


@dataclass(frozen=True)
class Insert:
    name: str
    shape: str
    place: str
    hu: int
    mask: sitk.Image

    @property
    def row(self) -> tuple[object, ...]:
        centre = ", ".join(f"{round(mm):+d}" for mm in centroid(self.mask))
        return self.name, self.shape, self.place, f"{volume_cm3(self.mask):.1f}", centre, self.hu


def phantom() -> tuple[sitk.Image, list[Insert]]:
    """Every face of a box lies midway between voxel centres, so its volume is exact."""
    steps = SLICE_MM, PIXEL_MM, PIXEL_MM
    z, y, x = np.ix_(
        *((np.arange(n) - (n - 1) / 2) * mm for n, mm in zip(SHAPE, steps, strict=True))
    )
    grid = upright(np.zeros(SHAPE, bool), steps[::-1], (x.min(), y.min(), z.min()))

    def box(centre: tuple[int, int, int], sides: tuple[int, int, int]) -> sitk.Image:
        inside = [abs(a - c) < s / 2 for a, c, s in zip((x, y, z), centre, sides, strict=True)]
        return on_grid(inside[0] & inside[1] & inside[2], grid)

    ball = on_grid((x + 50) ** 2 + (y - 20) ** 2 + (z + 20) ** 2 < 15**2, grid)
    frame = box((0, 40, 0), (40, 40, 20)) - box((4, 40, 0), (20, 20, 20))
    inserts = [
        Insert(
            "Box_L",
            "Box, 20 mm across, 30 deep, 40 long",
            "Left, front, towards the head",
            800,
            box((50, -25, 20), (20, 30, 40)),
        ),
        Insert("Ball_R", "Ball of 30 mm", "Right, back, towards the feet", 400, ball),
        Insert(
            "Frame",
            "40 x 40 x 20 mm, with a 20 mm hole and a 10 mm island",
            "Middle, at the back",
            -500,
            frame + box((4, 40, 0), (10, 10, 20)),
        ),
    ]
    hu = sitk.Cast(box((0, 0, 0), (170, 140, 112)), sitk.sitkFloat32) * 1000 - 1000
    for insert in inserts:
        hu += sitk.Cast(insert.mask, sitk.sitkFloat32) * insert.hu
    return hu, inserts


def commission(config: Config, name: str, actor: str) -> list[Insert]:
    """Send the CT, and then the structures as this destination gets any result."""
    require_destination(config, name)
    (image, inserts) = phantom()
    party = config.destinations[name]
    with TemporaryDirectory() as scratch, Archive.of(config) as archive:
        headers = list(map(read_header, write_ct(image, Path(scratch))))
        drawn = [
            StructureSummary(name=i.name, role="ORGAN", cut=False, cm3=volume_cm3(i.mask))
            for i in inserts
        ]
        edition = Edition(keyholes=party.holes == "keyhole")
        stack = lay_out(headers).only_stack()
        masks = {each.name: each.mask for each in inserts}
        origin = Origin("commissioning", "1")
        files = encode_edition(edition, drawn, masks, stack, origin, PATIENT_ID)
        write_folder(Path(scratch, edition.name), files)
        kinds = (kind for kind in party.send if kind not in EXTRAS)
        headers += [read_header(Path(scratch, edition.name, f"{kind}.dcm")) for kind in kinds]
        try:
            with open_channel(archive, config, name, [each.dataset for each in headers]) as send:
                for header in headers:
                    answer = send(header.path.read_bytes())
                    if answer.fate is not Fate.STORED:
                        kind = header.dataset.Modality
                        cause = in_words(answer.message)
                        raise InputError(f"{name} did not store the {kind}. {cause}")
        except UnreachableError as error:
            raise InputError(str(error)) from error
        audit.note(archive, audit.COMMISSIONED, actor, destination=name)
    return inserts


def write_ct(image: sitk.Image, folder: Path) -> Iterator[Path]:
    """With every attribute that the CT Image IOD asks for, since planning systems are strict."""
    study = new_study(PATIENT_ID, PatientName="CONTOURD^PHANTOM", PatientPosition="HFS", KVP=120)
    study |= {"StudyID": "1", "SeriesDescription": "Commissioning", "AcquisitionNumber": 1}
    study |= dict.fromkeys(("AccessionNumber", "ReferringPhysicianName", "Laterality"), "")
    study |= {"PositionReferenceIndicator": "", "SpecificCharacterSet": "ISO_IR 100"}
    for number, dataset in enumerate(slices_of(image, **study)):
        path = folder / f"{number}.dcm"
        dataset.save_as(path, enforce_file_format=True)
        yield path
