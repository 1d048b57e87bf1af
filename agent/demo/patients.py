"""The demo's generated patients: one for each way that a study can end."""

from __future__ import annotations

from collections.abc import Iterator

from pydicom import Dataset

from agent.demo.phantoms import head_ct, water_cylinder
from agent.demo.scanner import new_study, slices_of


def generate_patients() -> Iterator[tuple[str, list[Dataset]]]:
    yield "a planning CT", slices_of(head_ct(1), **new_study("DEMO-CT"))
    short = head_ct(2, z_mm=(-110, 12))
    yield "a CT that ends within the parotids", slices_of(short, **new_study("DEMO-SHORT"))
    yield "a water phantom", slices_of(water_cylinder(), **new_study("DEMO-PHANTOM"))
