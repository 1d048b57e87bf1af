"""Write the pages of the manual that are made from the code.

    python tools/reference.py

The commands come from their help. The settings, verdicts and codes come from the docstring beneath
each field. A test fails if a page differs from what this writes.
"""

from __future__ import annotations

import ast
import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from agent.archive.states import JobState, Status
from agent.cli.main import app
from agent.config.schema import Config
from agent.config.section import Section
from pipelines.codes import Code

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
# A page's introduction is written by hand. All that follows this line is replaced.
DIVIDER = "<!-- The rest of this page is made from the code, by tools/reference.py. -->"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(headings) + " |", "|---" * len(headings) + "|"]
    for row in rows:
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |")
    return "\n".join(lines)


def field_docstrings(kind: type) -> dict[str, list[str]]:
    """The paragraphs beneath each field of a class, and of those that it inherits from."""
    found = {}
    for ancestor in reversed(kind.__mro__):
        if not ancestor.__module__.startswith(("agent.", "pipelines.")):
            continue
        definition = ast.parse(inspect.getsource(ancestor)).body[0]
        assert isinstance(definition, ast.ClassDef)
        for field, beneath in pairwise(definition.body):
            if isinstance(field, ast.Assign | ast.AnnAssign) and isinstance(beneath, ast.Expr):
                name = re.split(r"\W", ast.unparse(field))[0]
                paragraphs = ast.literal_eval(beneath.value).split("\n\n")
                found[name] = [" ".join(each.split()) for each in paragraphs]
    return found


def command_parts(command: Any, name: str, parent: typer.Context | None = None) -> Iterator[str]:
    context = typer.Context(command, info_name=name, parent=parent)
    if parent:
        level = "###" if parent.parent else "##"
        yield f"{level} {context.command_path}"
        yield command.help
        own = [each for each in command.params if "--config" not in each.opts]
        rows = [parameter_row(each, context) for each in own]
        if rows:
            yield table(["Argument or option", "Meaning"], rows)
    for inner_name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from command_parts(inner, inner_name, context)


def parameter_row(parameter: Any, context: typer.Context) -> tuple[str, str]:
    usage, meaning = parameter.get_help_record(context)
    without_range = re.sub(r";? ?[\d<=]*x[<>=\d]+(?=\])", "", meaning).removesuffix("[]")
    return f"`{usage.replace(' range>', '>')}`", " ".join(without_range.split())


def types_within(annotation: Any) -> Iterator[Any]:
    yield annotation
    for each in get_args(annotation):
        yield from types_within(each)


def section_of(field: FieldInfo) -> type[Section] | None:
    for each in types_within(field.annotation):
        if inspect.isclass(each) and issubclass(each, Section):
            return each
    return None


def default_of(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default is None:
        return "none"
    return f"`{json.dumps(field.default, default=str)}`"


def with_choices(meaning: str, field: FieldInfo) -> str:
    """It adds the values that a key takes, unless its meaning names them all."""
    for each in types_within(field.annotation):
        if get_origin(each) is Literal:
            values = [f'"{value}"' for value in get_args(each)]
            if not all(value in meaning for value in values):
                return f"{meaning} The values are `{'`, `'.join(values)}`."
    return meaning


def setting_parts(section: type[Section], path: str, shown: dict[type, str]) -> Iterator[str]:
    """`shown` has the heading of each kind of table that the page has already."""
    heading = f"`[{path}]`" if path else "The top of the file"
    yield f"## {heading}"
    if section in shown:
        yield f"It has the same keys as {shown[section]}."
        return
    shown[section] = heading

    meanings = field_docstrings(section)
    rows = []
    required_first = sorted(
        section.model_fields.items(), key=lambda pair: not pair[1].is_required()
    )
    for key, field in required_first:
        if key in meanings or not section_of(field):
            meaning = with_choices(" ".join(meanings[key]), field)
            rows.append((f"`{key}`", default_of(field), meaning))
    if rows:
        yield table(["Key", "Default", "Meaning"], rows)

    for key, field in section.model_fields.items():
        if inner := section_of(field):
            inner_path = f"{path}.{key}" if path else key
            if get_origin(field.annotation) and inner not in get_args(field.annotation)[:1]:
                inner_path += ".NAME"  # a mapping of such tables
            yield from setting_parts(inner, inner_path, shown)


def rows_of(members: Iterable[StrEnum], kind: type) -> list[tuple[str, ...]]:
    meanings = field_docstrings(kind)
    return [(f"`{each.value}`", *meanings[each.name]) for each in members]


def code_parts() -> Iterator[str]:
    yield "## A series' verdict"
    yield table(["Verdict", "Meaning"], rows_of(Status, Status))
    yield "## A job's state"
    yield table(["State", "Meaning"], rows_of(JobState, JobState))
    # The comments within the class divide its codes into groups.
    _, *pieces = re.split(r"^    # (.*)\.$", inspect.getsource(Code), flags=re.MULTILINE)
    for title, source in zip(pieces[::2], pieces[1::2], strict=True):
        codes = [Code[name] for name in re.findall(r"(\w+) = auto\(\)", source)]
        yield f"## {title}"
        yield table(["Code", "Cause", "What to do"], rows_of(codes, Code))


def pages() -> dict[Path, str]:
    generated = {
        "commands.md": command_parts(typer.main.get_command(app), "contourd"),
        "settings.md": setting_parts(Config, "", {}),
        "holds-and-verdicts.md": code_parts(),
    }
    texts = {}
    for name, parts in generated.items():
        introduction, _ = (FOLDER / name).read_text("utf-8").split(DIVIDER)
        texts[FOLDER / name] = introduction + "\n\n".join([DIVIDER, *parts]) + "\n"
    return texts


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
