"""The options in words, for `--help` and the manual. Run as a module, it prints docs/options.md."""

from typing import Any, Literal, get_args, get_origin

from reprotrain.recipes.options import OPTION_INFO, Options
from reprotrain.recipes.schema.fields import Effect
from reprotrain.recipes.settings import OLD_OPTION_NAMES

EFFECT_TITLES = {
    Effect.MATHS: "Options that change the maths",
    Effect.ROUNDING: "Options that change only rounding",
    Effect.LAYOUT: "Options that change only the layout",
    Effect.RECORDS: "Options that change what is recorded",
    Effect.RUN: "Options of one run",
    Effect.IPU_HINT: "IPU hints: shown as unused on other devices",
    Effect.NOTHING: "Accepted, and shown as unused because",
}

_INTRODUCTION = """\
# Options

`make docs` writes this page from the schema.

A key in a recipe or in `overrides` is also a flag: `BN_span` is `--BN-span`. Every switch has a
`--no-` form and a `no_` key, and any unambiguous prefix of a flag will do.
[Recipes](recipes.md#defaults) has the defaults that a model supplies or changes.
"""


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def describe_option(key: str) -> str:
    annotation, about = Options.model_fields[key].annotation, OPTION_INFO[key]
    literals = [a for a in (annotation, *get_args(annotation)) if get_origin(a) is Literal]
    choices = "".join(f": {', '.join(map(str, get_args(literal)))}" for literal in literals)
    needs = ", ".join(_describe_need(other, wanted) for other, wanted in about.needs)
    return about.help + choices + (f" ({needs})" if needs else "")


def _describe_need(other: str, wanted: tuple[Any, ...]) -> str:
    if isinstance(wanted[0], bool):
        return f"{'with' if wanted[0] else 'without'} {other}"
    return f"with {other} {' or '.join(wanted)}"


def describe_default(key: str) -> str:
    field = Options.model_fields[key]
    if field.is_required():
        return "derived" if key in ("dataset", "global_batch_size") else "by model"
    if isinstance(field.default, bool):
        return "on" if field.default else "off"
    if isinstance(field.default, tuple):
        return " ".join(map(str, field.default)) or "none"
    return "none" if field.default is None else str(field.default)


def reference_page() -> str:
    lines = [_INTRODUCTION]
    for effect, title in EFFECT_TITLES.items():
        lines += [f"## {title}\n", "| Key | Default | Meaning |", "|---|---|---|"]
        for key in (key for key, about in OPTION_INFO.items() if about.effect is effect):
            lines.append(f"| `{key}` | {describe_default(key)} | {describe_option(key)} |")
        lines.append("")
    lines += ["## Older spellings\n", "| Old | New | Also sets, unless stated |", "|---|---|---|"]
    for name, spelling in OLD_OPTION_NAMES.items():
        implied = ", ".join(f"`{key}` {value}" for key, value in spelling.implies)
        lines.append(f"| `{name}` | `{spelling.key}` | {implied} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference_page())
