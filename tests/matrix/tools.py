"""Where things are, and how to run a tool that must succeed."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Iterable

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD", ROOT / "build")).resolve()
CACHE = BUILD / "matrix"
PATIENCE_SECONDS = 1200
Word = str | Path


class Failure(Exception):
    """Ends a check, with a message for its reader."""


def shown(command: Iterable[Word]) -> str:
    return shlex.join(map(str, command))


def run(*command: Word, status: int = 0, cwd: Path | None = None, text: str = "") -> str:
    """Gives the command this text as its input, and returns its output."""
    result = subprocess.run(command, cwd=cwd, input=text, capture_output=True, errors="replace",
                            timeout=PATIENCE_SECONDS)
    if result.returncode != status:
        raise Failure(f"{shown(command)}\nended with {result.returncode}: {result.stderr[-2000:]}")
    return result.stdout
