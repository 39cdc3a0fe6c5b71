"""`reprotrain init`"""

import shlex
from argparse import Namespace

from reprotrain.project.creating import create_project


def run(arguments: Namespace) -> None:
    for file in create_project(arguments.folder):
        print(f"Kept your {file}")
    print(f"Made a project. To run it: cd {shlex.quote(str(arguments.folder))} && dvc repro")
