"""The command line's parser, and the flags that it makes from the option schema."""

import argparse
import os
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, get_args, get_origin

from reprotrain.base.errors import InputError, quoted, unknown_name
from reprotrain.base.internals import parser_flags
from reprotrain.base.yaml_files import parse_yaml
from reprotrain.recipes.nested import is_path, option_of
from reprotrain.recipes.options import OPTION_INFO, Options
from reprotrain.recipes.reference import (
    EFFECT_TITLES,
    describe_default,
    describe_option,
    flag,
    option_choices,
)
from reprotrain.recipes.schema.fields import Effect
from reprotrain.recipes.settings import (
    OTHER_NAMES,
    SWITCH_WORDS,
    Settings,
    check_settings,
    foreign_name_hint,
    is_switch,
)

if TYPE_CHECKING:
    from reprotrain.trainers.builtin.selection import Selection

# What errors call the place where a flag was written.
ORIGIN = "command line"

# The options that `--help` shows, each with the placeholder of its value.
COMMON_OPTIONS = {
    "dataset": "NAME",
    "data_dir": "PATH",
    "model": "NAME",
    "model_size": "SIZE",
    "epochs": "N",
    "iterations": "N",
    "micro_batch_size": "N",
    "optimiser": "NAME",
    "abs_learning_rate": "X",
    "lr_schedule": "NAME",
    "weight_decay": "X",
    "init_path": "PATH",
    "seed": "N",
    "logs_path": "DIR",
}
_HELP_COLUMN, _MOST_CHOICES = 26, 4
# Keeps a recipe's parameters, and paths into options, apart from a command's own arguments.
_PARAMETER = "parameter "


class FlagGroup(Protocol):
    """A parser or one of its groups: anything that flags can be added to."""

    def add_argument(self, *names: str, **settings: Any) -> argparse.Action:
        """Add one flag, as argparse does."""


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are one line, since the usage text would bury them."""

    # Whether an option's flag may go on into its mapping, as in `--model-arguments.width 32`.
    takes_paths = False

    @property
    def flags(self) -> Collection[str]:
        """Every flag that the parser accepts."""
        return parser_flags(self)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parse as argparse does, once each path among `args` has a flag."""
        for name in (word.partition("=")[0] for word in args) if self.takes_paths else ():
            is_new = name.startswith("--") and is_path(name) and name not in self.flags
            if is_new and flag(option_of(name[2:])) in self.flags:
                self.add_argument(
                    name,
                    dest=_PARAMETER + name[2:],
                    default=argparse.SUPPRESS,
                    type=partial(_text_or_yaml, name),
                    help=argparse.SUPPRESS,
                )
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        """Raise argparse's complaint as an input error."""
        # Another tool's flag may be a prefix of several of ours, which all mean other things.
        if message.startswith("ambiguous option: "):
            self._refuse_foreign_name(message.split()[2].partition("=")[0])
        raise InputError(f"{message} (see {self.prog} --help)")

    def reject(self, leftovers: list[str]) -> NoReturn:
        """Raise an input error for the first of the arguments that the parser did not know."""
        name = leftovers[0].partition("=")[0]
        if name.startswith("-"):
            self._refuse_foreign_name(name)
            self.error(unknown_name("flag", name, self.flags))
        self.error(f"unexpected argument {quoted(leftovers[0])}")

    def _refuse_foreign_name(self, name: str) -> None:
        if "--help-all" in self.flags and (hint := foreign_name_hint(name.lstrip("-"), flag)):
            self.error(f"unknown flag {quoted(name)}; {hint}")


class _HelpAll(argparse.Action):
    """Prints a command's own flags and then every option, in place of just the common ones."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        for common_flag in self.const:
            common_flag.help = argparse.SUPPRESS
        every_option = Parser(usage=argparse.SUPPRESS, add_help=False)
        groups = {
            effect: every_option.add_argument_group(EFFECT_TITLES[effect]) for effect in Effect
        }
        for key, info in OPTION_INFO.items():
            add_option_flag(groups[info.effect], key)
        print(parser.format_help(), every_option.format_help(), sep="\n", end="")
        parser.exit()


def add_option_flags(parser: Parser, common: Iterable[str] = COMMON_OPTIONS) -> None:
    """Give `parser` a flag for every option. `--help` shows the common ones, `--help-all` all."""
    shown, parser.takes_paths = list(common), common is COMMON_OPTIONS
    if "--seeds" in parser.flags:  # An experiment has several runs, whose folders the DAG chooses.
        shown = [key for key in shown if key not in ("seed", "logs_path")]
    parser.formatter_class = partial(argparse.HelpFormatter, max_help_position=_HELP_COLUMN)
    group = parser.add_argument_group("common options")
    common_flags = [_add_flag(group, key, key, _short_help(key)) for key in shown]
    for key in OPTION_INFO:
        if key not in shown:
            _add_flag(group, key, key, argparse.SUPPRESS)
    for name, alias in OTHER_NAMES.items():
        _add_flag(group, name, alias.key, argparse.SUPPRESS)
    parser.add_argument(
        "--help-all",
        action=_HelpAll,
        nargs=0,
        const=common_flags,
        default=argparse.SUPPRESS,
        help=f"Show all {len(OPTION_INFO)} options, with their defaults",
    )


def add_parameter_flags(parser: Parser, parameters: Mapping[str, Any]) -> None:
    """Give `parser` a flag for each of a command recipe's parameters, whose values these are.

    A key of the recipe has None as its value. Its flag is not shown, and may take YAML.
    """
    parser.allow_abbrev = False  # `--seed` must not pass for `--seeds`, nor `--l` for `--lr`.
    parser.takes_paths = True
    parser.set_defaults(has_parameters=True)
    group = parser.add_argument_group("the recipe's parameters")
    for key, value in parameters.items():
        if names := sorted({flag(key), f"--{key}"} - {*parser.flags}):
            group.add_argument(
                *names,
                dest=_PARAMETER + key,
                default=argparse.SUPPRESS,
                type=partial(_text_or_yaml, names[0]) if value is None else str,
                nargs="+" if isinstance(value, list) else None,
                metavar="X",
                help=argparse.SUPPRESS if value is None else f"[{value}]".replace("%", "%%"),
            )


def _text_or_yaml(name: str, text: str) -> Any:
    return parse_yaml(os.fsencode(text), name) if text.startswith(("[", "{")) else text


def add_option_flag(group: FlagGroup, key: str) -> None:
    """Give a parser, or one of its groups, the flag of the option `key` with its whole help."""
    _add_flag(group, key, key, f"{describe_option(key)} [{describe_default(key)}]")


def written_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The option flags that were given, with their values still as text."""
    return {k: v for k, v in vars(arguments).items() if k in OPTION_INFO or k in OTHER_NAMES}


def checked_options(arguments: argparse.Namespace) -> Settings:
    """The option flags that were given, as typed values under their present keys."""
    given = vars(arguments).items()
    named = {k.removeprefix(_PARAMETER): v for k, v in given if k.startswith(_PARAMETER)}
    if "has_parameters" in arguments:
        return named
    return check_settings(written_options(arguments) | named, ORIGIN)


def selection_from(arguments: argparse.Namespace) -> "Selection":
    """The recipe and the checked options that a command line selects."""
    from reprotrain.trainers.builtin.selection import (
        select,  # It loads Arrow and NumPy, which help does not need.
    )

    config_path = getattr(arguments, "config_path", None)
    return select(arguments.config, checked_options(arguments), config_path)


def _short_help(key: str) -> str:
    """The first sentence of an option's help, with its choices."""
    sentence = OPTION_INFO[key].help.partition(". ")[0].removesuffix(".")
    if not (choices := option_choices(key)):
        return sentence
    listed = choices if len(choices) <= _MOST_CHOICES else [*choices[:_MOST_CHOICES], "..."]
    return f"{sentence.partition(', or ')[0]}: {', '.join(listed)}"


def _add_flag(group: FlagGroup, name: str, key: str, help_text: str) -> argparse.Action:
    """Add the flag of the option `key` under `name`, which is that key or an older name."""
    add = partial(group.add_argument, dest=name, default=argparse.SUPPRESS)
    # argparse knows SUPPRESS by its identity, and formats any other help with `%`.
    if "%" in help_text:
        help_text = help_text.replace("%", "%%")
    if key in SWITCH_WORDS:
        add(flag(f"no_{name}"), action="store_false", help=argparse.SUPPRESS)
        return add(flag(name), nargs="?", const=True, metavar="ON|OFF", help=help_text)
    if is_switch(key):
        return add(flag(name), action=argparse.BooleanOptionalAction, help=help_text)
    annotation = Options.model_fields[key].annotation
    listed = get_origin(annotation) is tuple or "tuple[" in str(get_args(annotation))
    metavar = COMMON_OPTIONS.get(key, "X")
    return add(flag(name), nargs="*" if listed else None, metavar=metavar, help=help_text)
