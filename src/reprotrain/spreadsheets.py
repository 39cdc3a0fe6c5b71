"""CSV that is safe to open in a spreadsheet."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_text(rows: Iterable[dict[str, Any]]) -> str:
    return pd.DataFrame(rows).map(_as_text).rename(columns=_as_text).to_csv(index=False)


def _as_text(cell: Any) -> Any:
    # A spreadsheet would run these as formulas.
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
