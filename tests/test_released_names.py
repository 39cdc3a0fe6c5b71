"""Every module, function, class and method of the first release still takes its arguments."""

import importlib
import importlib.util
import json
from functools import reduce
from pathlib import Path

from tests.released_names import arguments

RELEASED = json.loads(Path(__file__).with_name("released_names.json").read_text())


def takes(now, then):
    """Whether every call that suited the arguments `then` suits those of `now`."""
    positional = [a.rstrip("=") for a in then if not a.startswith("*")]
    optional = {a.strip("*=") for a in now if a.endswith("=")}
    return (
        [a.rstrip("=") for a in now[: len(positional)]] == positional
        and {a.strip("*=") for a in then} <= {a.strip("*=") for a in now}
        and {a.strip("*=") for a in now} - optional <= {a.strip("*") for a in then}
    )


def test_the_comparison_of_arguments():
    assert takes(["a", "b=", "*c="], ["a", "b"])
    for now in (["b", "a"], ["a"], ["a", "b", "c"], ["a", "*b"]):
        assert not takes(now, ["a", "b"])
    assert not takes(["a"], ["a="])


def test_every_released_name_still_works():
    broken = []
    for module, names in RELEASED.items():
        if names is None:  # Only the Poplar SDK's interpreter can import it.
            assert importlib.util.find_spec(module), module
            continue
        for name, then in names.items() or [("__name__", None)]:
            try:
                now = arguments(reduce(getattr, name.split("."), importlib.import_module(module)))
            except (AttributeError, ImportError) as error:
                broken.append(f"{module}:{name}: {error}")
                continue
            if then is not None and (now is None or not takes(now, then.split())):
                broken.append(f"{module}:{name} took ({then}) and takes {now}")
    assert len(RELEASED) > 200
    assert not broken, "\n".join(broken)
