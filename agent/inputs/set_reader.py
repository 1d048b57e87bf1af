"""Open a job's structure sets as the patient's record has read them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agent.common.structure_names import Aliases
from agent.dicom.structures.structure_set import Authors, StructureSet


@dataclass(frozen=True)
class SetReader:
    """`authors` has, for each set's file, who drew each of its ROIs."""

    aliases: Aliases
    authors: Mapping[Path, Authors] = field(default_factory=dict)

    def open(self, path: Path) -> StructureSet:
        return StructureSet.open(path, self.aliases, self.authors.get(path))
