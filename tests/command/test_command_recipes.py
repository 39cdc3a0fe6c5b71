import json
import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprotrain import InputError
from reprotrain.trainers.command.command_lines import filled_words, split_line
from reprotrain.trainers.command.command_recipe import CommandRecipe

WORDS = st.text(st.characters(exclude_characters="\0\n\r", exclude_categories=["Cs"]))


@given(st.lists(WORDS, max_size=5))
def test_quoted_words_arrive_as_they_are(words):
    assert split_line(shlex.join(["program", *words])) == ["program", *words]


@given(WORDS, WORDS)
def test_filling_agrees_with_pythons_format_and_never_splits_a_value(text, value):
    word = "x" + text.replace("{", "{{").replace("}", "}}") + "{lr}"
    assert filled_words([word, "{lr}"], {"lr": value}) == [word.format(lr=value), value]


def test_lists_switches_and_json():
    values = {"sizes": ("8", "16"), "amp": "Yes", "ema": "false", "lr": "0.1"}
    line = """p {sizes} --all={sizes} {amp?--amp} {ema?--ema} {ema} '{"a": {"lr": {lr}}}'"""
    *words, config = filled_words(split_line(line), values)
    assert words == ["p", "8", "16", "--all=8,16", "--amp", "false"]
    assert json.loads(config) == {"a": {"lr": 0.1}}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"command": "python train.py {sede}"}, "the nearest known one is 'seed'"),
        ({"command": "python train.py {seed"}, "broken placeholder"),
        ({"command": "python train.py {seed:03d}"}, "broken placeholder"),
        ({"command": "python train.py 'a"}, "no closing quotation"),
        ({"command": "python train.py {data}"}, "nothing to stand for"),
        ({"command": "python train.py | grep a"}, "put it in a script"),
        ({"command": "python train.py > log"}, "all that is printed is kept"),
        ({"command": "python train.py && ls"}, "a list of lines"),
        ({"command": "A=1 python train.py"}, "under `env`"),
        ({"command": "python train.py $LR"}, "under `parameters`"),
        ({"command": "no-such-program"}, "'no-such-program' is not installed"),
        ({"command": "python trian.py"}, "no script trian.py"),
        ({"command": "./train.py"}, "no right to be run"),
        ({"command": "python train.py {a?-a}", "parameters": {"a": "2"}}, "true or false"),
        ({"parameters": {"lr": 0.1}}, "lr is never used"),
        ({"parameters": {"seed": 1}}, "cannot be a parameter's name"),
        ({"prepare": "python train.py {seed}"}, "once for all seeds"),
        ({"acc": {"pattern": "acc"}}, "0 groups"),
        ({"acc": {"pattern": "(a)(b)"}}, "2 groups"),
        ({"acc": {"pattern": "("}}, "not a regular expression"),
        ({"acc": {"unit": None}}, "unit: field required"),
        ({"acc": {"better": None}}, "better: field required"),
        ({"acc": {"take": "median"}}, "expected last, best"),
        ({"acc": {"take": "at best loss"}}, "unknown other metric 'loss'"),
        ({"acc": {"file": "../results.txt"}}, "stays inside"),
        ({"acc": {"pattern": None, "file": "a.pkl", "key": "a"}}, "`format`"),
        ({"metrics": {}}, "from 1 to 64 names"),
        ({"time_limit": "30"}, "such as 30 min"),
        ({"time_limit": "30 ms"}, "such as 30 min"),
        ({"time_limt": "1 h"}, "the nearest known one is 'time_limit'"),
        ({"source": "nowhere"}, "nowhere is not a folder"),
        ({"source": {"git": "x", "commit": "main"}}, "a branch or tag can move"),
        ({"environment": {"requirments": []}}, "the nearest known one is 'requirements'"),
        ({"environment": {"requirements": "absent.txt"}}, "no file absent.txt"),
        ({"env": {"HF_TOKEN": "hf_0123456789"}}, "HF_TOKEN is a secret"),
        ({"env": {"A": "$NOT_SET_ANYWHERE"}}, "NOT_SET_ANYWHERE is not set"),
        ({"gpus": 1}, "this machine has 0"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(author, keys, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        author.run(f"open({str(author.root / 'ran')!r}, 'w')", **keys)
    assert not (author.root / "ran").exists()
    assert not author.runs.exists()


@pytest.mark.parametrize(("text", "seconds"), [("30 min", 1800), ("90s", 90), ("1.5 Hours", 5400)])
def test_time_limits(author, text, seconds):
    assert CommandRecipe.checked(author.written(time_limit=text), "").time_limit == seconds
