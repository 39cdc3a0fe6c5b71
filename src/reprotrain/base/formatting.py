"""Values as text for people: rough durations, and CSV and lines in which text stays text."""

from collections.abc import Iterable
from typing import Any

_UNIT_SECONDS = {"years": 365 * 86_400, "days": 86_400, "h": 3600, "min": 60, "s": 1}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def rough_duration(seconds: float) -> str:
    """A length of time to about two digits, as in "45 s" or "3.5 h"."""
    unit = next((unit for unit, size in _UNIT_SECONDS.items() if seconds >= 2 * size), "s")
    count = seconds / _UNIT_SECONDS[unit]
    return f"{count:.2g} {unit}" if count < 10 else f"{count:.0f} {unit}"


def csv_text(rows: Iterable[dict[str, Any]]) -> str:
    """The rows as CSV, with an apostrophe before any text that a spreadsheet would run."""
    import pandas as pd  # Slow to import, and not needed for a duration.

    return pd.DataFrame(rows).map(_as_text).rename(columns=_as_text).to_csv(index=False)


def _as_text(cell: Any) -> Any:
    # A spreadsheet would run these as formulas.
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def printable(line: str) -> str:
    """A line in which no file's or class's name can steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
