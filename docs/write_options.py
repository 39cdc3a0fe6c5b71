"""Prints docs/options.md."""

from collections import Counter
from collections.abc import Iterator

from reprotrain.recipes.options import OPTION_INFO
from reprotrain.recipes.reference import EFFECT_TITLES, describe_default, describe_option
from reprotrain.recipes.schema.fields import Effect
from reprotrain.recipes.settings import COMMON_NAMES, OLD_OPTION_NAMES

_INTRODUCTION = """\
# Options

`make docs` writes this page from the schema.

A key in a recipe or in `overrides` is also a flag: `BN_span` is `--BN-span`. Every switch has a
`--no-` form and a `no_` key, and any unambiguous prefix of a flag will do.
[Recipes](recipes.md#defaults) has the defaults that a model supplies or changes.
"""
_CONDITION = " It applies only "
# So many options with one condition get a table of their own, which states it once.
_FEWEST_IN_A_TABLE = 3


def option_tables(keys: list[str]) -> Iterator[str]:
    """The lines that describe these options, with those that share a condition together."""
    conditions = {key: describe_option(key).partition(_CONDITION)[2] for key in keys}
    counts = Counter(conditions.values())
    tables: dict[str, list[str]] = {"": []}
    for key, condition in conditions.items():
        shared = condition if counts[condition] >= _FEWEST_IN_A_TABLE else ""
        meaning = describe_option(key).removesuffix(_CONDITION + shared)
        tables.setdefault(shared, []).append(f"| `{key}` | {describe_default(key)} | {meaning} |")
    for condition, rows in tables.items():
        if condition:
            yield f"These apply only {condition}\n"
        if rows:
            yield from ["| Key | Default | Meaning |", "|---|---|---|", *rows, ""]


def unused_options(keys: list[str]) -> Iterator[str]:
    """The lines that say why each of Graphcore's options has no effect."""
    yield "These are options of Graphcore's trainer, and `--help-all` says what each does there.\n"
    yield from ["| Key | It has no effect because |", "|---|---|"]
    yield from (f"| `{key}` | {OPTION_INFO[key].ignored_because} |" for key in keys)
    yield ""


def reference_page() -> str:
    """The manual's page of options, in Markdown."""
    lines = [_INTRODUCTION]
    for effect, title in EFFECT_TITLES.items():
        keys = [key for key, info in OPTION_INFO.items() if info.effect is effect]
        described = unused_options if effect is Effect.NOTHING else option_tables
        lines += [f"## {title}\n", *described(keys)]
    lines += ["## Other tools' names\n", "| Also accepted | For |", "|---|---|"]
    for name, alias in COMMON_NAMES.items():
        lines.append(f"| `{name}` | {'The opposite of ' if alias.opposite else ''}`{alias.key}` |")
    lines += ["\n## Older spellings\n", "| Old | New | Also sets, unless stated |", "|---|---|---|"]
    for name, alias in OLD_OPTION_NAMES.items():
        implied = ", ".join(f"`{key}` {value}" for key, value in alias.implies)
        lines.append(f"| `{name}` | `{alias.key}` | {implied} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference_page())
