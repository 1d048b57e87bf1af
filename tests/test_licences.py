"""docs/it/security.md lists every package that an install brings, under its licence."""

import re
import tomllib
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = Path(__file__).parents[1]
OF_CUDA = re.compile(r"nvidia-.*|cuda-.*|triton")  # the page speaks of them as one
# A package with several licences goes under the first of these.
FAMILIES = {
    "GPL": r"\bA?GPL",
    "LGPL 3": r"LGPL\W*v?3",
    "MPL 2.0": r"\bMPL",
    "Apache 2.0": "Apache",
    "PSF": "PSF|Python Software Foundation",
    "BSD": "BSD",
    "ISC": "ISC",
    "MIT": r"\bMIT",
}


def installed():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    extras = (its for name, its in project["optional-dependencies"].items() if name != "dev")
    wanted = [Requirement(each) for its in (project["dependencies"], *extras) for each in its]
    found = {}
    for need in wanted:  # which grows
        name = canonicalize_name(need.name)
        for extra in ("", *need.extras):
            if (name, extra) not in found and not OF_CUDA.fullmatch(name):
                found[name, extra] = package = distribution(name)
                needs = map(Requirement, package.requires or ())
                wanted += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    return {name: package.metadata for (name, _), package in found.items()}


def family_of(metadata):
    classifiers = [each for each in metadata.get_all("Classifier", ()) if "License ::" in each]
    said = metadata.get("License-Expression") or " ".join(classifiers) or metadata.get("License")
    return next((name for name, sign in FAMILIES.items() if re.search(sign, said or "")), said)


def test_the_security_page_has_each_dependency_s_licence():
    page = (PROJECT / "docs/it/security.md").read_text()
    rows = re.findall(rf"^\| ({'|'.join(FAMILIES)}) \| (.+) \|$", page, re.MULTILINE)
    listed = {name: family for family, names in rows for name in names.split(", ")}
    # Another Python, processor or build of torch may need fewer of them.
    brought = {name: family_of(metadata) for name, metadata in installed().items()}
    assert {name: listed.get(name) for name in brought} == brought
    assert "GPL" not in listed.values()
    pins = re.findall(r"(?m)^(\S+)==", (PROJECT / "deploy" / "constraints.txt").read_text())
    assert listed.keys() <= {"setuptools", *map(canonicalize_name, pins)}
