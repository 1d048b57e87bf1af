"""Where a job's files lie within the data folder.

    results/7/report.json           what the worker reported
    results/7/preview.png
    results/7/plain/RTSTRUCT.dcm    the DICOM objects as they were computed
    results/7/3fa85f64c2d1/...      another edition of them, as a destination wants it
    results/7/unsent/REG.dcm        objects that only the console reads

A file's "name" is its path within the job's folder. `Job.digests` is keyed by those names.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path, PurePath

from agent.common.disk import PARTIAL

RESULTS = "results"
REPORT = "report.json"
PREVIEW = "preview.png"
PLAIN_EDITION = "plain"
UNSENT = "unsent"


def object_name(kind: str, edition: str = PLAIN_EDITION) -> str:
    """The name of a DICOM object's file, by its kind, such as RTSTRUCT or MAP-1."""
    return f"{edition}/{kind}.dcm"


PLAIN_RTSTRUCT = object_name("RTSTRUCT")


@dataclass(frozen=True)
class ResultFolder:
    path: Path

    @classmethod
    def of(cls, data_dir: Path, job_id: int) -> ResultFolder:
        return cls(data_dir / RESULTS / str(job_id))

    @classmethod
    def relative(cls, job_id: int) -> ResultFolder:
        """Its paths start within the data folder, as do those in the index and in a backup."""
        return cls.of(Path(), job_id)

    @classmethod
    def containing(cls, relative_path: str) -> ResultFolder | None:
        parts = PurePath(relative_path).parts
        return cls(Path(*parts[:2])) if parts[0] == RESULTS else None

    @classmethod
    def all_in(cls, data_dir: Path) -> list[ResultFolder]:
        """Also those that a crash left half written, which have no `job_id`."""
        return [cls(path) for path in data_dir.glob(f"{RESULTS}/*")]

    @property
    def job_id(self) -> int | None:
        return int(self.path.name) if self.path.name.isdecimal() else None

    @property
    def report(self) -> Path:
        return self.path / REPORT

    @property
    def preview(self) -> Path:
        return self.path / PREVIEW

    def file(self, name: str) -> Path:
        return self.path / name

    def edition(self, edition: str) -> Path:
        return self.path / edition

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self.path))

    def is_result(self, path: Path) -> bool:
        """Whether a file within this folder is one that a job writes, and was written whole."""
        if path in (self.report, self.preview):
            return True
        is_in_an_edition = path.parent.parent == self.path
        return is_in_an_edition and path.suffix == ".dcm" and PARTIAL not in self.name_of(path)
