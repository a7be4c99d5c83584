"""Extract the cause of a failure from vLLM's log."""

import os
import re

from ko_edu_dagster.judge.engine.runtime_directory import RuntimeDirectory

_TAIL_BYTES = 1 << 18
_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_LINE_PREFIX = re.compile(r"^(\([^)]*pid=\d+\) ?)?([A-Z]+ [\d-]+ [\d:]+ \[[^\]]*\] ?)?")
_ERROR = re.compile(r"^[\w.]*(Error|Exception)\w*(:|$)|^vllm[\w ]*: error:|^\s+Value error,")
_SECONDARY_ERROR = re.compile(r"See (the )?(root cause|stack trace)|EngineDeadError|CancelledError")


def read_log_tail(directory: RuntimeDirectory) -> list[str]:
    """Return the last non-empty lines of the log in `directory`, without prefixes and with the API key redacted."""
    try:
        with directory.log_path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            text = file.read().decode(errors="replace").replace(directory.key_path.read_text(), "<key>")
    except FileNotFoundError:
        return []
    lines = (_LINE_PREFIX.sub("", line).rstrip()[:600] for line in _ANSI_ESCAPE.sub("", text).splitlines())
    return [line for line in lines if line]


def format_failure_cause(directory: RuntimeDirectory) -> str:
    """Return the last distinct errors of the log in `directory`, or else its last lines, and its path."""
    lines = read_log_tail(directory)
    errors = [line.strip() for line in lines if _ERROR.match(line) and not _SECONDARY_ERROR.search(line)]
    excerpt = list(dict.fromkeys(errors))[-4:] or lines[-6:]
    return "".join(f"\n  {line}" for line in excerpt) + f"\nThe full log is {directory.log_path}"
