"""Gathers the commands, and turns every error into a message and an exit code."""

import os
import sys
import traceback

import click

from agent_workflows import CheckpointCorruptError, CheckpointStoreError, WorkflowError
from agent_workflows._cli import declarative, options, terminal
from agent_workflows._cli.commands import change, history, lists, maintain, read, run, serve
from agent_workflows._cli.exits import Exit, LostTrackError, first_in, in_brief
from agent_workflows._cli.loading import WORKFLOW_VARIABLE, load
from agent_workflows.durable import ServerUnreachableError

_INTERRUPTED, _PIPE_CLOSED = 130, 141


@click.command()
@click.argument("reference", metavar="WORKFLOW", envvar=WORKFLOW_VARIABLE, required=False)
@click.option("--format", "notation", type=click.Choice(["mermaid", "dot"]), default="mermaid", show_default=True)
@options.as_json
def graph(reference: str | None, notation: str, as_json: bool) -> None:
    """Draw a workflow as Mermaid or Graphviz DOT."""
    loaded = load(reference, to_run=False)
    diagram = loaded.workflow.to_dot_string() if notation == "dot" else loaded.workflow.to_mermaid_string()
    if as_json:
        terminal.print_json({"workflow": loaded.name, "format": notation, "diagram": diagram})
        return
    text = "".join(f"{terminal.escaped(each)}\n" for each in diagram.rstrip("\n").split("\n"))
    # The programs that read these formats expect UTF-8, whatever the locale.
    click.echo(text if sys.stdout.isatty() else text.encode(), nl=False)


_SECTIONS = {
    "Run": [run.run, serve.worker, serve.serve],
    "Look": [
        lists.sessions,
        lists.requests,
        read.show,
        history.history,
        read.diff,
        graph,
        declarative.check,
        serve.inspect,
    ],
    "Mend": [run.respond, run.retry, run.restore, run.attach, change.edit, maintain.cancel],
    "Maintain": [change.migrate, change.move, maintain.prune, maintain.delete, maintain.verify],
}


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # With its number, Click would answer it with the exit code of a failed session.
            raise BrokenPipeError from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:<8}", each.get_short_help_str(66)) for each in commands])


@click.group(
    cls=_Group,
    commands=[each for commands in _SECTIONS.values() for each in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 finished, 1 failed, 2 refused, 3 waiting, 4 cancelled, 5 trouble.",
)
@click.version_option(package_name="agent-workflows-anyio")
def cli() -> None:
    """Run workflows, and find and mend their sessions."""


def run_command() -> int:
    terminal.prepare()
    try:
        # On Windows, Click would otherwise expand `*`, `~` and `%NAME%` in an input or an answer.
        return int(cli.main(prog_name="agent-workflows", standalone_mode=False, windows_expand_args=False) or Exit.OK)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return Exit.REFUSED
    except (Exception, BaseExceptionGroup) as error:
        return _report(error)


def _report(error: BaseException) -> int:
    if os.environ.get("AGENT_WORKFLOWS_TRACEBACK"):
        terminal.say("".join(traceback.format_exception(error)))
    error = first_in(error)
    if isinstance(error, click.Abort | KeyboardInterrupt):
        return _INTERRUPTED
    if isinstance(error, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the flush at exit complains
        return _PIPE_CLOSED
    if isinstance(error, click.ClickException):
        context = getattr(error, "ctx", None)
        message = error.format_message() + (f"\nSee: {context.command_path} --help" if context else "")
        code = Exit.REFUSED
    elif isinstance(error, CheckpointStoreError | ServerUnreachableError | LostTrackError):
        message, code = str(error), Exit.TROUBLE
    elif isinstance(error, WorkflowError):
        message, code = str(error), Exit.FAILED if isinstance(error, CheckpointCorruptError) else Exit.REFUSED
    else:
        message, code = f"{in_brief(error)}\nSet AGENT_WORKFLOWS_TRACEBACK=1 to see the traceback.", Exit.TROUBLE
    terminal.say(f"Error: {message}", "red")
    return code
