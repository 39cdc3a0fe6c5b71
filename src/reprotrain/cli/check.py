"""`reprotrain check`"""

from argparse import Namespace

from reprotrain.project.outcomes import project_outcome, require_reproduced
from reprotrain.project.params import read_params


def run(arguments: Namespace) -> None:
    params = read_params()
    outcomes = [project_outcome(params, name) for name in params.chosen(arguments.experiments)]
    print(*outcomes, sep="\n")
    require_reproduced(outcomes)
