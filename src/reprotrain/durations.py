"""Lengths of time, as roughly as an estimate deserves."""

_UNITS = {"years": 365 * 86_400, "days": 86_400, "h": 3600, "min": 60, "s": 1}


def span(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds >= 2 * size), "s")
    count = seconds / _UNITS[unit]
    return f"{count:.2g} {unit}" if count < 10 else f"{count:.0f} {unit}"
