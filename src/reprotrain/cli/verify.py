"""`reprotrain verify`"""

from argparse import Namespace

from reprotrain.cli.flags import ORIGIN, written_options
from reprotrain.errors import RunError
from reprotrain.recipes.settings import check_settings
from reprotrain.verification import verify_runs


def run(arguments: Namespace) -> None:
    source = check_settings(written_options(arguments), ORIGIN)
    for path, replay in verify_runs(arguments.run, source):
        print(f"{path}: {'differs' if replay.difference else 'verified'}")
        for check in replay.agreed:
            print(f"  Agrees: {check}")
        for check in replay.skipped:
            print(f"  Not checked: {check}")
        if replay.difference:
            raise RunError(f"{path} is not what its plan, seed and data give: {replay.difference}")
