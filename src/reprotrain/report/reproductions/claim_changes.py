"""How a claim has changed since an experiment was trained. A bar that moved proves less."""

from collections.abc import Iterable, Mapping
from typing import Any

from reprotrain.recipes.departures import as_typed
from reprotrain.report.claims import Claim

# What a claim says that can decide a verdict, by key. It is empty where there is no claim.
Terms = dict[str, Any]

_TERMS = (
    *("metric", "value", "band", "floor", "margin", "deviation", "runs", "summary", "rounding"),
    *("weights", "epoch", "at_epochs", "examples", "options", "origin"),
    *("take", "test_set", "data_hash"),
)


def terms_of(claim: Claim | None) -> Terms:
    """The terms of a claim as plain data, whichever of its epochs it is judged at."""
    if not claim:
        return {}
    stated = claim.at(max(claim.epoch or 0, *claim.at_epochs, 0)).model_dump(mode="json")
    return {key: stated[key] for key in _TERMS if stated[key] not in (None, {})}


def describe_changes(earlier: Iterable[Mapping[str, Any]], claim: Claim | None) -> list[str]:
    """A clause for each way in which `claim` differs from the `earlier` terms."""
    now, clauses = terms_of(claim), []
    for terms in earlier:
        if terms and now:
            clauses += [
                f"{key} was {_text(terms, key)} and is {_text(now, key)}"
                for key in _TERMS
                if terms.get(key) != now.get(key)
            ]
        elif now:
            clauses.append("there was no claim")
        elif terms:
            key = next(key for key in ("value", "band", "floor") if key in terms)
            clauses.append(f"a claim with {key} {_text(terms, key)} was removed")
    return list(dict.fromkeys(clauses))


def _text(terms: Mapping[str, Any], key: str) -> str:
    return as_typed(terms[key]) if key in terms else "not stated"
