"""Flags made from the option schema."""

import argparse
from functools import partial
from typing import Any, NoReturn, get_origin

from reprotrain.errors import InputError, unknown_name
from reprotrain.recipes.options import OPTION_INFO, Options
from reprotrain.recipes.reference import EFFECT_TITLES, describe_default, describe_option, flag
from reprotrain.recipes.schema.fields import Effect
from reprotrain.recipes.settings import OLD_OPTION_NAMES, SWITCH_WORDS, is_switch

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
    for key, about in OPTION_INFO.items():
        add_option_flag(groups[about.effect], key)
    for name, spelling in OLD_OPTION_NAMES.items():
        _add(groups[OPTION_INFO[spelling.key].effect], name, spelling.key, argparse.SUPPRESS)


def add_option_flag(group: argparse._ActionsContainer, key: str) -> None:
    _add(group, key, key, f"{describe_option(key)} [{describe_default(key)}]".replace("%", "%%"))


def written_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The option flags that were given, still as text."""
    return {k: v for k, v in vars(arguments).items() if k in OPTION_INFO or k in OLD_OPTION_NAMES}


def _add(group: argparse._ActionsContainer, name: str, key: str, help_text: str) -> None:
    add = partial(group.add_argument, dest=name, default=argparse.SUPPRESS)
    if key in SWITCH_WORDS:
        add(flag(name), nargs="?", const=True, metavar="ON|OFF", help=help_text)
        add(flag(f"no_{name}"), action="store_false")
    elif is_switch(key):
        add(flag(name), action=argparse.BooleanOptionalAction, help=help_text)
    else:
        listed = get_origin(Options.model_fields[key].annotation) is tuple
        add(flag(name), nargs="*" if listed else None, metavar="X", help=help_text)
