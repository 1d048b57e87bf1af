"""The manual's links and examples work, and its reference agrees with the code."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from agent.cli.main import app
from agent.config.rules import FACTS
from agent.config.schema import Config, default_rules
from tools import reference

PROJECT = Path(__file__).parents[1]
DOCS = sorted(PROJECT.glob("docs/**/*.md"))
PAGES = {page: page.read_text() for page in (*sorted(PROJECT.glob("*.md")), *DOCS)}
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.M | re.S)
WORDS_A_MINUTE = 150  # in a second language
COMMAND = typer.main.get_command(app)


def name_of(page):
    return page.relative_to(PROJECT).as_posix()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", PAGES[page]), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def blocks(language):
    return [
        body for text in PAGES.values() for its, body in FENCED.findall(text) if its == language
    ]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    def is_sound(path, anchor):
        target = (page.parent / path).resolve() if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page])
    assert [link for link in links if not is_sound(*link)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[PROJECT / "README.md"]
    assert [name for name in map(name_of, DOCS) if f"({name})" not in readme] == []


def test_the_files_that_architecture_names_exist():
    page = PAGES[PROJECT / "docs/developers/architecture.md"]
    named = re.findall(r"`([\w/*]+/[\w*]+\.py)`", page)
    assert [it for it in named if not [*PROJECT.glob(it), *PROJECT.glob(f"agent/{it}")]] == []


def test_the_generated_pages_are_current():
    stale = [name_of(page) for page, text in reference.pages().items() if PAGES[page] != text]
    assert stale == [], "run `python tools/reference.py`"


def test_every_fact_and_default_rule_is_explained():
    page = PAGES[PROJECT / "docs/reference/rules.md"]
    assert [name for name in (*FACTS, *default_rules()) if f"`{name}`" not in page] == []


def test_the_pages_that_the_code_names_exist():
    sources = [*PROJECT.glob("agent/**/*.py"), *PROJECT.glob("pipelines/**/*.py")]
    text = "\n".join(path.read_text() for path in (*sources, *PROJECT.glob("deploy/*.*")))
    named = set(re.findall(r"\bdocs/[\w/-]+\.md", text))
    assert named - set(map(name_of, DOCS)) == set()


def test_a_physicists_pages_take_under_an_hour_to_read():
    pages = [page for page in DOCS if page.parent.name in ("docs", "concepts", "tasks")]
    words = sum(len(re.findall(r"\S*\w\S*", PAGES[page])) for page in pages)
    assert words < 60 * WORDS_A_MINUTE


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
