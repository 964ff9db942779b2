"""YAML workflows on the command line: building one, asking its questions, and the `check` command."""

import sys
from pathlib import Path
from typing import Any

import click

from agent_workflows import ExternalRequest, Workflow
from agent_workflows._cli import terminal
from agent_workflows._cli.exits import Exit, UserError
from agent_workflows.agents import FunctionCallContent, ToolApprovalRequestContent


def is_definition(reference: str) -> bool:
    return reference.lower().endswith((".yaml", ".yml"))


def build(reference: str, *, to_run: bool) -> Workflow:
    """A file that needs agents or the network can be drawn and checked here, but only a factory can give them."""
    from agent_workflows.declarative import DeclarativeModelError, DeclarativeWorkflowBuilder

    path = Path(reference).expanduser()
    if not to_run:
        return DeclarativeWorkflowBuilder.check(path)
    try:
        return DeclarativeWorkflowBuilder.build(str, path)
    except DeclarativeModelError as error:
        DeclarativeWorkflowBuilder.check(path)  # The file's own mistakes come first.
        raise UserError(
            f"{error}\nWrite a function that builds the file with those options, and name it as file.py:factory."
        ) from None


def _is_declarative(request: ExternalRequest) -> bool:
    # No request can be a YAML workflow's unless the package has been imported.
    package = sys.modules.get("agent_workflows.declarative")
    return package is not None and isinstance(request.data, package.ExternalInputRequest)


def answer_types(request: ExternalRequest) -> list[Any]:
    """What a person types for the request of a YAML workflow. Empty for any other."""
    if not _is_declarative(request):
        return []
    kinds = {type(content) for message in request.data.agent_response.messages for content in message.contents}
    return [bool] if ToolApprovalRequestContent in kinds else [Any] if FunctionCallContent in kinds else [str]


def prompt_of(request: ExternalRequest) -> str | None:
    return (request.data.prompt or "Your turn.") if _is_declarative(request) else None


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def check(files: tuple[str, ...], as_json: bool) -> int:
    """Report the mistakes in YAML workflows, without running them."""
    from agent_workflows.declarative import DeclarativeModelError

    reports = []
    for file in files:
        try:
            build(file, to_run=False)
            mistakes = []
        except DeclarativeModelError as error:
            mistakes = str(error).split("\n")
        reports.append({"file": file, "mistakes": mistakes})
        for line in () if as_json else mistakes or [f"{file}: no mistakes."]:
            terminal.line((line, "red" if mistakes else ""))
    if as_json:
        terminal.print_json({"files": reports})
    return Exit.REFUSED if any(each["mistakes"] for each in reports) else Exit.OK
