"""Runs rust_perf on a row's program: launched or attached, as root or not."""

import json
import os
import re
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from builds import EXIT_STATUS
from choices import Row
from tools import BUILD, PATIENCE_SECONDS, Failure, Word, run, shown

RUST_PERF = os.environ.get("RUST_PERF", str(BUILD / "rust_perf"))
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
PPOLL = {"x86_64": "271", "aarch64": "73"}[os.uname().machine]
Object = dict[str, Any]


def objects(text: str, kind: str) -> list[Object]:
    return [found for found in map(json.loads, text.splitlines()) if found["type"] == kind]


def wait_until_live(tracer: subprocess.Popen[bytes]) -> None:
    """It first waits in ppoll once it is."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while tracer.poll() is None:
        if Path(f"/proc/{tracer.pid}/syscall").read_text().split()[0] == PPOLL:
            return
        if time.monotonic() > deadline:
            raise Failure("rust_perf has not become live")
        time.sleep(0.005)


class Product:
    def __init__(self, row: Row, program: Path, scratch: Path):
        self.row = row
        self.program = program
        self.scratch = scratch
        self.command: list[Word] = [*(NOBODY if row.user == "nobody" else []), RUST_PERF]
        self.history: list[str] = []
        self.lie: tuple[str, str] | None = None

    def as_told(self, text: str) -> str:
        return re.sub(*self.lie, text) if self.lie else text

    def ask(self, *arguments: Word, status: int = 0) -> str:
        """For a subcommand that runs no program."""
        self.history.append(shown([*self.command, *arguments]))
        return self.as_told(run(*self.command, *arguments, status=status, cwd=self.scratch))

    def trace(self, options: list[str], arguments: list[str]) -> None:
        """Fails unless the program's output and status are those of an untraced run."""
        is_attached = self.row.start == "attached"
        target = [str(self.program), *arguments]
        output, log = self.scratch / "output", self.scratch / "log"
        with ExitStack() as stack:
            def start(command: list[Word], **streams: Any) -> subprocess.Popen[bytes]:
                self.history.append(shown(command))
                process = subprocess.Popen(command, cwd=self.scratch, **streams)
                stack.enter_context(process)
                stack.callback(process.kill)
                return process

            to_output, to_log = (stack.enter_context(open(path, "w")) for path in (output, log))
            if is_attached:
                process = start([*self.command[:-1], *target], stdin=subprocess.PIPE,
                                stdout=to_output)
                while not output.stat().st_size and process.poll() is None:
                    time.sleep(0.002)
                tracer = start([*self.command, *options, "-p", str(process.pid)], stdout=to_log,
                               stderr=to_log)
                wait_until_live(tracer)
                process.communicate(timeout=PATIENCE_SECONDS)
            else:
                process = tracer = start([*self.command, *options, "--", *target],
                                         stdin=subprocess.DEVNULL, stdout=to_output, stderr=to_log)
            statuses = (process.wait(PATIENCE_SECONDS), tracer.wait(PATIENCE_SECONDS))
        if statuses != (EXIT_STATUS, 0 if is_attached else EXIT_STATUS):
            raise Failure(f"the program and rust_perf ended with {statuses}:\n"
                          f"{log.read_text()[-2000:]}")
        traced, untraced = output.read_text(), run(*target, status=EXIT_STATUS)
        # The summary of `sample` follows the output of a program that it launched.
        if (traced[:len(untraced)] if options[0] == "sample" else traced) != untraced:
            raise Failure(f"the program wrote {traced!r}, and untraced {untraced!r}")

    def log(self) -> str:
        """The messages of the last run."""
        return self.as_told((self.scratch / "log").read_text())

    def time(self, options: list[str], arguments: list[str], engine: str | None = None) -> str:
        """Returns the JSON."""
        engine = engine or self.row.engine
        self.trace([*options, "--engine", engine, "--format", "json", "-o", "out.json"], arguments)
        return self.as_told((self.scratch / "out.json").read_text())
