"""The manual's links and examples work, and it names every command and setting."""

import re
import shlex
import tomllib
from pathlib import Path
from typing import get_args

import pytest
import typer
from pydantic import BaseModel

from agent.cli.main import app
from agent.config.schema import Config

PROJECT = Path(__file__).parents[1]
DOCS = sorted(PROJECT.glob("docs/*.md"))
PAGES = {page: page.read_text() for page in (*sorted(PROJECT.glob("*.md")), *DOCS)}
MANUAL = "\n".join(PAGES[page] for page in DOCS)
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.M | re.S)
COMMAND = typer.main.get_command(app)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", PAGES[page]), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def blocks(language):
    return [
        body for text in PAGES.values() for its, body in FENCED.findall(text) if its == language
    ]


def commands(group, before=""):
    for name, command in getattr(group, "commands", {}).items():
        yield before + name
        yield from commands(command, f"{before}{name} ")


def sections(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
        inner = [field.annotation for field in annotation.model_fields.values()]
    else:
        inner = get_args(annotation)
    for each in inner:
        yield from sections(each)


KEYS = {key for section in sections(Config) for key in section.model_fields}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def is_sound(path, anchor):
        target = (page.parent / path).resolve() if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page])
    assert [link for link in links if not is_sound(*link)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[PROJECT / "README.md"]
    assert [page.name for page in DOCS if f"(docs/{page.name})" not in readme] == []


def test_the_files_that_architecture_names_exist():
    named = re.findall(r"`([\w/*]+/[\w*]+\.py)`", PAGES[PROJECT / "docs/architecture.md"])
    assert [it for it in named if not [*PROJECT.glob(it), *PROJECT.glob(f"agent/{it}")]] == []


def test_every_command_is_named():
    assert [name for name in commands(COMMAND) if not re.search(rf"`{name}[ `]", MANUAL)] == []


def test_every_setting_is_named():
    code = " ".join([*re.findall(r"`(.+?)`", FENCED.sub("", MANUAL)), *blocks("toml")])
    assert KEYS - set(re.findall(r"\w+", code)) == set()


def test_the_examples_use_commands_and_options_that_exist():
    lines = re.findall(r"^ *contourd (.*)", "\n".join(blocks("sh")), re.M)
    for line in lines:
        command, words = COMMAND, shlex.split(line, comments=True)
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        options = {option for each in command.params for option in each.opts}
        assert {word for word in words if word.startswith("--")} <= options, line
    assert lines


def test_the_examples_of_settings_are_valid(tmp_path):
    examples = [tomllib.loads(body) for body in blocks("toml")]
    settings = [each for each in examples if each.keys() & Config.model_fields.keys()]
    for each in settings:
        Config.model_validate(each, context=tmp_path)
    assert len(settings) > 10
