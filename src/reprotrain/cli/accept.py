"""`reprotrain accept`"""

from argparse import Namespace

from reprotrain.project.outcomes import accept_baseline
from reprotrain.project.params import read_params


def run(arguments: Namespace) -> None:
    print(f"The baseline is in {accept_baseline(read_params(), arguments.experiment)}")
