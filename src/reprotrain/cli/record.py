"""`reprotrain record`"""

from argparse import Namespace

from reprotrain.project.outcomes import record_reproduction
from reprotrain.project.params import read_params


def run(arguments: Namespace) -> None:
    print(f"Recorded in {record_reproduction(read_params(), arguments.experiment)}")
