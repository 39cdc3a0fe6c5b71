"""`reprotrain init`"""

import shlex
from argparse import Namespace

from reprotrain.project.scaffold import create_project, upgrade_project


def run(arguments: Namespace) -> None:
    if arguments.upgrade:
        print(upgrade := upgrade_project(arguments.folder))
        upgrade.require_merged()
        return
    for file in create_project(arguments.folder):
        print(f"Kept your {file}")
    print(f"Made a project. To run it: cd {shlex.quote(str(arguments.folder))} && dvc repro")
