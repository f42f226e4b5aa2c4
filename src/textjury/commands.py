"""Command lines that textjury prints for people to paste."""

import itertools
import os
import re
import shlex
import sys
from pathlib import Path


def shell_line(*words: object) -> str:
    """The words quoted for this system's shell."""
    return " ".join(map(_windows_word if sys.platform == "win32" else shlex.quote, map(str, words)))


def _windows_word(word: str) -> str:
    """Double quotes, which cmd and PowerShell both read."""
    if re.fullmatch(r"[\w.:\\/-]+", word):
        return word
    doubled = re.sub(r'(\\+)(?="|$)', r"\1\1", word)  # a backslash would escape the quote after it
    return '"' + doubled.replace('"', '""') + '"'


def free_sibling(folder: Path, suffix: str) -> Path:
    """The first of FOLDER-SUFFIX, FOLDER-SUFFIX-2 and so on that does not exist."""
    named = folder.resolve() if folder.name in ("", "..") else folder
    names = (f"{named.name}-{suffix}{f'-{attempt}' * (attempt > 1)}" for attempt in itertools.count(1))
    return next(path for name in names if not os.path.lexists(path := named.parent / name))


def tune_command(folder: Path, suffix: str, *options: str) -> str:
    """The command that tunes the run in `folder` into a new folder beside it."""
    run = f"./{folder}" if str(folder).startswith("-") else folder
    return shell_line("textjury", "tune", run, "-o", free_sibling(folder, suffix), *options)
