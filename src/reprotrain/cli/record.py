"""`reprotrain record`"""

from argparse import Namespace

from reprotrain.project import paths
from reprotrain.project.outcomes import record_reproduction
from reprotrain.project.params import read_params
from reprotrain.recipes.catalogue import Catalogue
from reprotrain.report.claims import read_claims
from reprotrain.report.reproductions import Costs, judge_again, write_record


def run(arguments: Namespace) -> None:
    params, claims = read_params(), read_claims()
    if arguments.experiment:
        print(f"Recorded in {record_reproduction(params, arguments.experiment)}")
    for name, (earlier, now) in judge_again(paths.REPRODUCTIONS, claims).items():
        print(f"Judged again, {name} is {now}; it was {earlier}")
    if arguments.costs:
        from reprotrain.estimating import run_flops

        counted = {name: run_flops(Catalogue().recipe(name)) for name in claims}
        Costs(flops={name: flops for name, flops in counted.items() if flops}).save(
            paths.REPRODUCTIONS / Costs.FILE
        )
    print(f"The table of claims is {write_record(paths.REPRODUCTIONS, claims)}")
