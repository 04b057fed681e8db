"""The mistakes and failures that are reported as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class BundleBenchError(Exception):
    """A trial or a check failed."""

    exit_status = 1


class UsageError(BundleBenchError):
    """A name, an option or a combination of them is wrong."""

    exit_status = 2


class DataError(BundleBenchError):
    """An input file is absent, damaged or ambiguous."""

    exit_status = 2


class NotFiniteError(BundleBenchError):
    """A score or a loss is NaN or infinite."""


def first_problem(error: Any) -> str:
    """pydantic's first complaint, as `where=value: why`."""
    problem = error.errors()[0]
    where = ".".join(part for part in problem["loc"] if isinstance(part, str))
    value = "" if isinstance(problem["input"], dict) else f"={problem['input']}"
    return f"{where}{value}: {problem['msg']}" if where else str(problem["msg"])


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a misspelt name, with the nearest valid one."""
    names = sorted(known)
    nearest = get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names) or 'none'}."
    return UsageError(f"Unknown {kind} '{name}'. {hint}")
