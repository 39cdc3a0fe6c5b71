"""Flags made from the option schema."""

import argparse
from typing import Any, NoReturn, get_origin

from reprotrain.errors import InputError, unknown_name
from reprotrain.recipes.fields import Effect
from reprotrain.recipes.options import ABOUT, Options
from reprotrain.recipes.reference import EFFECT_TITLES, describe_default, describe_option, flag
from reprotrain.recipes.spellings import OLD_SPELLINGS

ORIGIN = "command line"


class Parser(argparse.ArgumentParser):
    """Errors are one line, since the usage text would bury them."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def reject(self, leftovers: list[str]) -> NoReturn:
        name = leftovers[0].partition("=")[0]
        if name.startswith("-"):
            self.error(unknown_name("flag", name, self._option_string_actions))
        self.error(f"unexpected argument {leftovers[0]!r}")


def add_option_flags(parser: Parser) -> None:
    groups = {effect: parser.add_argument_group(EFFECT_TITLES[effect]) for effect in Effect}
    for key, about in ABOUT.items():
        help_text = f"{describe_option(key)} [{describe_default(key)}]".replace("%", "%%")
        _add(groups[about.effect], key, key, help_text)
    for name, spelling in OLD_SPELLINGS.items():
        _add(groups[ABOUT[spelling.key].effect], name, spelling.key, argparse.SUPPRESS)


def written_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The option flags that were given, still as text."""
    return {k: v for k, v in vars(arguments).items() if k in ABOUT or k in OLD_SPELLINGS}


def _add(group: argparse._ArgumentGroup, name: str, key: str, help_text: str) -> None:
    annotation = Options.model_fields[key].annotation
    form: dict[str, Any] = {"metavar": "X"}
    if annotation is bool:
        form = {"action": argparse.BooleanOptionalAction}
    elif get_origin(annotation) is tuple:
        form["nargs"] = "*"
    group.add_argument(flag(name), dest=name, default=argparse.SUPPRESS, help=help_text, **form)
