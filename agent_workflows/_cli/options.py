"""The options that several commands share."""

import datetime as dt
import functools
import os
import re
from collections.abc import Callable, Coroutine
from typing import Any

import anyio
import click
from click.core import ParameterSource

from agent_workflows._cli.environment_choice import DEFAULT_ENVIRONMENT, ENVIRONMENT_VARIABLE, EnvironmentChoice
from agent_workflows._cli.exits import UserError
from agent_workflows._cli.loading import SERVICES_VARIABLE, WORKFLOW_VARIABLE
from agent_workflows._extras import needs_extra

Command = Callable[..., Any]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
all_owners = click.option("--all-owners", is_flag=True, help="Include the sessions of every owner.")
workflow = click.option(
    "--workflow",
    "-w",
    "reference",
    metavar="WORKFLOW",
    envvar=WORKFLOW_VARIABLE,
    show_envvar=True,
    help="The session's workflow, as module:factory, file.py:factory or flow.yaml.",
)
services = click.option(
    "--services",
    metavar="FACTORY",
    envvar=SERVICES_VARIABLE,
    show_envvar=True,
    help="What handlers get from get_service, as module:factory or file.py:factory.",
)
dry_run = click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
loop = click.option(
    "--loop",
    type=click.Choice(["asyncio", "trio"]),
    default="asyncio",
    envvar="AGENT_WORKFLOWS_LOOP",
    help="The event loop that handlers run on.  [default: asyncio]",
)


def environment(
    owner_help: str | None = "Whose sessions. Without it, those that have no owner.",
) -> Callable[[Command], Command]:
    """Adds `--environment` and `--owner`, and passes them on as `choice`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_choice(url: str, owner: str | None = None, **rest: Any) -> Any:
            if owner is not None and rest.get("all_owners"):
                raise UserError("Give --owner or --all-owners, not both.")
            typed = click.get_current_context().get_parameter_source("url") is ParameterSource.COMMANDLINE
            return command(choice=EnvironmentChoice(url, owner, typed), **rest)

        if owner_help:
            click.option("--owner", metavar="NAME", help=owner_help)(with_choice)
        return click.option(
            "--environment",
            "-e",
            "url",
            metavar="URL",
            envvar=ENVIRONMENT_VARIABLE,
            default=DEFAULT_ENVIRONMENT,
            show_envvar=True,
            show_default=True,
            help="Where the sessions are.",
        )(with_choice)

    return decorate


def in_loop(command: Callable[..., Coroutine[Any, Any, Any]]) -> Command:
    """Runs an async command, on the loop that `--loop` names if it has that option."""

    @functools.wraps(command)
    def run(loop: str = "asyncio", **rest: Any) -> Any:
        if loop == "trio":
            with needs_extra("trio"):
                __import__("trio")
        return anyio.run(functools.partial(command, **rest), backend=loop)

    return run


def read_age(context: click.Context, parameter: click.Parameter, text: str | None) -> dt.timedelta | None:
    if text is None:
        return None
    if match := re.fullmatch(r"([0-9]{1,8}) ?([smhdw])", text):
        return dt.timedelta(**{_UNITS[match[2]]: int(match[1])})
    raise click.BadParameter(f"{text!r} is not an age. Write a whole number and s, m (minutes), h, d or w, as in 30d.")


def workflow_words(reference: str | None) -> list[str]:
    """What another command needs to name the same workflow."""
    from_variable = reference is not None and reference == os.environ.get(WORKFLOW_VARIABLE)
    return [] if from_variable else ["-w", reference or "WORKFLOW"]


def services_words(reference: str | None) -> list[str]:
    return [] if not reference or reference == os.environ.get(SERVICES_VARIABLE) else ["--services", reference]


def or_from_variable(references: tuple[str, ...]) -> tuple[str, ...]:
    """Click would split the variable at spaces, which a path may hold."""
    return references or tuple(filter(None, [os.environ.get(WORKFLOW_VARIABLE)]))
