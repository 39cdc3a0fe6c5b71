"""Varied options: reading `KEY=A,B,C`, combining the values, and naming each combination."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from reprotrain.base.errors import InputError, quoted
from reprotrain.base.yaml_files import parse_yaml
from reprotrain.project.params import MAX_NAME_LENGTH, MAX_VARIANTS
from reprotrain.recipes.departures import as_written
from reprotrain.recipes.nested import path_parts
from reprotrain.trainers.option_rules import OptionRules

ORIGIN = "--vary"
# A value whose text is longer is named by its place in the list.
_LONGEST_WORD = 24


def parse_varied(arguments: Iterable[str]) -> dict[str, list[Any]]:
    """The values of each `KEY=A,B,C`, by key. They are read as a YAML list without its brackets.

    So a value may itself be a list or a mapping. Scalars stay text until the schema types them.
    """
    varied = {}
    for argument in arguments:
        key, _, text = argument.partition("=")
        if not ((key := key.strip().lstrip("-")) and text.strip()):
            raise InputError(f"{ORIGIN} {quoted(argument)}: expected KEY=A,B,C")
        if key in varied:
            raise InputError(f"{ORIGIN}: {key} is given twice; list all its values at once")
        listed = f"[{text}\n]".encode(errors="surrogateescape")
        varied[key] = parse_yaml(listed, f"{ORIGIN} {quoted(argument)}")
    return varied


def combinations_of(
    rules: OptionRules, varied: Mapping[str, Sequence[Any]], one_at_a_time: bool
) -> list[dict[str, Any]]:
    """The variants' values as they were written, in order. The first has every first value.

    In a grid the last option changes fastest. Otherwise each later variant changes one option.
    """
    if not varied:
        raise InputError("a study needs an option to vary")
    counts = [len(values) for values in varied.values()]
    count = 1 + sum(counts) - len(counts) if one_at_a_time else math.prod(counts)
    if count > MAX_VARIANTS:
        other_way = ", or give --one-at-a-time" if counts[1:] and not one_at_a_time else ""
        raise InputError(
            f"{ORIGIN} gives {count:,} variants, and the limit is {MAX_VARIANTS}. "
            f"List fewer values{other_way}"
        )
    for name, values in varied.items():
        _check_values(rules, name, values)
    if not one_at_a_time:
        return [dict(zip(varied, values, strict=True)) for values in product(*varied.values())]
    first = {name: values[0] for name, values in varied.items()}
    return [first, *(first | {name: v} for name, values in varied.items() for v in values[1:])]


def _check_values(rules: OptionRules, name: str, values: Sequence[Any]) -> None:
    typed = [rules.check({name: value}, ORIGIN) for value in values]
    if len(typed) < 2:
        raise InputError(f"{ORIGIN}: {name} needs two values or more, with commas between them")
    rules.check_overrides(typed[0], ORIGIN)
    rules.varied_key(name, ORIGIN)
    for index, settings in enumerate(typed):
        if settings in typed[:index]:
            raise InputError(f"{ORIGIN}: {name} has the value {quoted(values[index])} twice")


def variant_names(prefix: str, variants: Sequence[Mapping[str, Any]]) -> list[str]:
    """A name for each variant, such as `resnet-label_smoothing_0p1`, from its plain values.

    Where values are too long for that, or would give the same word, they are numbered.
    """
    parts = []
    for key, short in short_keys(list(variants[0])).items():
        texts = [as_written(variant[key]) for variant in variants]
        words = {text: as_word(text) for text in texts}
        distinct = len({word.casefold() for word in words.values()}) == len(words)
        if not (distinct and all(0 < len(word) <= _LONGEST_WORD for word in words.values())):
            words = {text: f"no{number}" for number, text in enumerate(words, 1)}
        parts.append([f"{short}_{words[text]}" for text in texts])
    names = ["-".join([prefix, *own]) for own in zip(*parts, strict=True)]
    if max(map(len, names)) > MAX_NAME_LENGTH or len(set(names)) < len(names):
        return [f"{prefix}-no{number}" for number in range(1, len(names) + 1)]
    return names


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """Each key as a part of a name. That of a path is its last word, if no other key has that."""
    lasts = [path_parts(key)[-1] for key in keys]
    return {
        key: last
        if re.fullmatch(r"[A-Za-z]\w*", last, re.A) and lasts.count(last) == 1
        else as_word(key)
        for key, last in zip(keys, lasts, strict=True)
    }


def as_word(text: str) -> str:
    """A value's text as a part of a name, in which DVC allows no dot: `-0.5` becomes `m0p5`."""
    text = re.sub(r"(?<=\d)\.0(?![\d.])", "", text)
    text = re.sub(r"(?<![\w.])-(?=\d)", "m", re.sub(r"(?<=\d)\.(?=\d)", "p", text))
    return "_".join(re.findall(r"[A-Za-z0-9-]+", text)) or ("none" if text == "[]" else "")
