"""The two output streams, and users' text made safe for them."""

import errno
import json
import os
import re
import sys
from collections.abc import Iterable
from typing import TextIO

from rich.console import Console

# Markup, emoji codes and highlighting are off, so that "[bold]" or ":smile:" in a label stays as written.
results = Console(markup=False, emoji=False, highlight=False)
messages = Console(markup=False, emoji=False, highlight=False, stderr=True)

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(value: object) -> str:
    """Spell out the characters that a terminal would obey."""
    return _CONTROLS.sub(lambda match: ascii(match.group())[1:-1], str(value))


def tell(message: object) -> None:
    """Write progress or a warning to standard error."""
    messages.print(printable(message), soft_wrap=True)


def show(result: object, wrap: bool = False, style: str | None = None) -> None:
    """Write to standard output. With `wrap`, lines are broken between words to fit a terminal."""
    results.print(printable(result), style=style, soft_wrap=not (wrap and results.is_terminal))


def print_json(value: object) -> None:
    """Write ASCII JSON, which no terminal obeys and no console's code page garbles."""
    from textjury.serialisation import to_json

    print_blocks([json.dumps(json.loads(to_json(value)), indent=2).encode() + b"\n"])


def print_blocks(blocks: Iterable[bytes], stdout: TextIO | None = None) -> None:
    """Stream results to standard output: exact into a file or pipe, and made safe on a terminal."""
    stdout = stdout or sys.stdout
    for block in blocks:
        try:
            stdout.buffer.write(printable(block.decode()).encode() if stdout.isatty() else block)
            stdout.buffer.flush()
        except OSError as error:
            if not is_broken_pipe(error):
                raise
            return drop_output(stdout)


def is_broken_pipe(error: OSError) -> bool:
    """Whether the reader, such as `head`, has had enough. Windows reports that as an invalid argument."""
    return error.errno == errno.EPIPE or (
        sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    )


def drop_output(stdout: TextIO | None = None) -> None:
    """Discard the rest of standard output, so that flushing it at the exit cannot fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), (stdout or sys.stdout).fileno())
