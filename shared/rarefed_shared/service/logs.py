"""Structured logs on standard error: JSON lines, or columns on a terminal."""

import logging
import sys
import traceback

import structlog
from structlog.typing import EventDict, Processor


def _without_messages(_logger: object, _method: str, event: EventDict) -> EventDict:
    """Logs where an exception arose but not its text, which may quote a patient's value."""
    if info := event.pop("exc_info", None):
        error = info[1] if isinstance(info, tuple) else sys.exception() if info is True else info
        frames = traceback.extract_tb(error.__traceback__) if error else []
        event["exception_type"] = type(error).__name__
        event["raised_at"] = [f"{frame.filename}:{frame.lineno}" for frame in frames[-8:]]
    return event


def configure() -> None:
    chain: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        _without_messages,
    ]
    renderer: Processor = (
        structlog.dev.ConsoleRenderer()
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        [*chain, renderer],
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=chain))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)


class _Stderr:
    def info(self, line: str) -> None:
        try:
            sys.stderr.write(line + "\n")
        except OSError:  # a full disk under the log must not stop the work
            return

    debug = warning = error = exception = critical = info
