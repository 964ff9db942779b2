"""Reads the keyboard without stopping the event loop."""

import anyio.to_thread


async def ask(prompt: str) -> str:
    """A line of input. It is empty for "exit", and when input has run out."""
    try:
        line = (await anyio.to_thread.run_sync(input, prompt, abandon_on_cancel=True)).strip()
    except EOFError:
        return ""
    return "" if line.lower() == "exit" else line
