"""`reprotrain record`"""

from argparse import Namespace

from reprotrain.data.known import KNOWN
from reprotrain.project import paths
from reprotrain.project.outcomes import record_reproduction
from reprotrain.project.params import read_params
from reprotrain.recipes.catalogue import Catalogue
from reprotrain.report.claims import read_claims
from reprotrain.report.record import Costs, write_record


def run(arguments: Namespace) -> None:
    params = read_params()
    if arguments.experiment:
        print(f"Recorded in {record_reproduction(params, arguments.experiment)}")
    if arguments.costs:
        _count_costs().save(paths.REPRODUCTIONS / Costs.FILE)
    print(f"The table of claims is {write_record(paths.REPRODUCTIONS, read_claims())}")


def _count_costs() -> Costs:
    from reprotrain.engine.planning import options_for
    from reprotrain.engine.program import Program
    from reprotrain.recipes.counts import derive_counts

    flops = {}
    for recipe in map(Catalogue().recipe, read_claims()):
        if known := KNOWN.get(recipe.settings.get("dataset", "")):
            options, data = options_for(recipe.settings, known.summary), known.summary
            updates = derive_counts(options, options.epoch_size or data.train_samples).iterations
            program = Program.build(options, data)
            # A backward pass costs twice a forward one.
            passes = 3 * updates * options.global_batch_size + data.validation_samples
            flops[recipe.name] = float(f"{program.forward_flops() * passes / program.samples:.2g}")
    return Costs(flops=flops)
