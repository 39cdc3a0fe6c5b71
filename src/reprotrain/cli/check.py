"""`reprotrain check`"""

from argparse import Namespace

from reprotrain.errors import RunError
from reprotrain.project.outcomes import project_outcome
from reprotrain.project.params import read_params
from reprotrain.report.verdict import Verdict


def run(arguments: Namespace) -> None:
    params = read_params()
    outcomes = [
        project_outcome(params, name) for name in arguments.experiments or params.experiments
    ]
    print(*outcomes, sep="\n")
    passing = (Verdict.REPRODUCED, Verdict.NO_CLAIM)
    if short := [o for o in outcomes if o.judgement.verdict not in passing]:
        raise RunError("; ".join(f"{o.name}: {o.judgement.verdict}" for o in short))
