"""The `agent-workflows` command. It uses only the library's public names."""

import sys

from agent_workflows._extras import MissingExtraError, needs_extra


def main() -> None:
    try:
        with needs_extra("cli"):
            # First, because a later import would name the smaller extra that it belongs to.
            import click  # noqa: F401
            import msgspec  # noqa: F401

            from agent_workflows._cli.app import run_command
    except MissingExtraError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    sys.exit(run_command())
