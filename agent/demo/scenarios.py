"""The demo's generated patients. They show each pipeline, and each way that a job can end."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, timedelta

from pydicom import Dataset

from agent.demo.dce import dce_study
from agent.demo.phantoms import head_ct, neck_t2, thinner, water_cylinder
from agent.demo.psma import pet_ct
from agent.demo.scanner import T2
from agent.demo.tps import draw_structures
from agent.dicom.write.synthetic import new_study, slices_of


def generate_patients() -> Iterator[tuple[str, list[Dataset]]]:
    planned = new_study("DEMO-CT", date.today() - timedelta(weeks=8))
    yield "a planning CT", slices_of(head_ct(1), **planned)
    short = head_ct(2, z_mm=(-110, 12))
    yield "a CT that ends within the parotids", slices_of(short, **new_study("DEMO-SHORT"))
    yield "a water phantom", slices_of(water_cylinder(), **new_study("DEMO-PHANTOM"))

    image, glands = neck_t2(1)
    before = slices_of(image, "MR", **new_study("DEMO-T2", date.today() - timedelta(150)), **T2)
    yield "a baseline T2, with its parotids drawn", [*before, draw_structures(glands, before)]
    later = slices_of(neck_t2(2, shrinkage=0.25)[0], "MR", **new_study("DEMO-T2"), **T2)
    yield "a follow-up T2, in which they are 25% smaller", later

    study = dce_study()
    run = study.series(**new_study("DEMO-DCE"), NumberOfTemporalPositions=len(study.frames))
    box = draw_structures({"DCE_Search": study.box}, run[0])
    yield "a DCE study, with a search box", [box, *(image for each in run for image in each)]


def psma_patients() -> Iterator[tuple[str, list[Dataset]]]:
    for seed in (11, 12, 13):
        yield "a PSMA PET with its CT", pet_ct(seed, **new_study(f"DEMO-PSMA-{seed - 10}"))


def later_patients() -> Iterator[tuple[str, list[Dataset]]]:
    description = "its CT in week 4, after weight loss and with a new set-up"
    week_4 = new_study("DEMO-CT", date.today() - timedelta(weeks=4))
    yield description, slices_of(thinner(head_ct(1)), **week_4)
    yield "another planning CT", slices_of(head_ct(14), **new_study("DEMO-TUBARIAL"))
