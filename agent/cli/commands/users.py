"""Make and change the console's accounts."""

from __future__ import annotations

import sys
from typing import Annotated, Literal

import typer

from agent.cli.options import AsJson, ConfigFile, create_archive, settings
from agent.cli.terminal import print_json, print_table, say
from pipelines.contract import InputError

app = typer.Typer(rich_markup_mode=None)
Role = Literal["viewer", "reviewer"]
UserName = Annotated[str, typer.Argument(help="The name with which the user signs in.")]
NewRole = Annotated[
    Role, typer.Argument(help="The new role. Only a reviewer can release, reject or retry jobs.")
]


def ask_password() -> str:
    """Never from an argument, which other users of the machine could see."""
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    if not (line := sys.stdin.readline()):
        raise InputError("No password was given. Run this in a terminal, or pipe the password in.")
    return line.rstrip("\r\n")


@app.callback(invoke_without_command=True)
def users(context: typer.Context, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """List, add, change and remove the console's accounts."""
    if context.invoked_subcommand:
        return
    from sqlalchemy import select

    from agent.archive.tables import User

    with create_archive(settings(config)).reading() as db:
        rows = db.execute(select(User.name, User.role).order_by(User.name)).all()
    if as_json:
        print_json([row._asdict() for row in rows])
    else:
        print_table(("User", "Role"), rows, empty="No users. Add one: contourd users add NAME")


@app.command()
def add(
    name: UserName,
    role: Annotated[
        Role,
        typer.Option(help="The user's role. Only a reviewer can release, reject or retry jobs."),
    ] = "viewer",
    config: ConfigFile = None,
) -> None:
    """Make an account. The password is asked for, or read from standard input."""
    from agent.archive import accounts, audit

    archive = create_archive(settings(config))
    accounts.add_user(archive, name, role, ask_password(), audit.current_user())
    say(f"{name} can now sign in, as a {role}.")


@app.command()
def role(name: UserName, role: NewRole, config: ConfigFile = None) -> None:
    """Change what a user may do."""
    from agent.archive import accounts, audit

    accounts.set_role(create_archive(settings(config)), name, role, audit.current_user())
    say(f"{name} is now a {role}.")


@app.command()
def password(name: UserName, config: ConfigFile = None) -> None:
    """Set a new password. That signs the user out everywhere."""
    from agent.archive import accounts, audit

    archive = create_archive(settings(config))
    accounts.set_password(archive, name, ask_password(), audit.current_user())
    say(f"{name} has a new password.")


@app.command()
def remove(name: UserName, config: ConfigFile = None) -> None:
    """Remove an account. Its entries stay in the audit trail."""
    from agent.archive import accounts, audit

    accounts.remove_user(create_archive(settings(config)), name, audit.current_user())
    say(f"{name} can no longer sign in.")
