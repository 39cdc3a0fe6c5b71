"""`reprotrain benchmark` as a Prefect flow, which also renews the report's history plots."""

from pathlib import Path

from pydantic import PositiveFloat

from reprotrain.benchmarks.running import Job
from reprotrain.benchmarks.spec import select
from reprotrain.benchmarks.suite import new_log_folder, require_passed, run_jobs
from reprotrain.errors import InputError, RunError
from reprotrain.project.commands import Dvc
from reprotrain.project.environment import configure_prefect
from reprotrain.project.graph import REPORT, SURVEY, read_graph
from reprotrain.project.history import record_benchmark
from reprotrain.project.lock import holding_project

configure_prefect()

from prefect import State, flow, get_run_logger
from prefect.states import Completed

from reprotrain.scheduling.artifacts import publish_benchmarks
from reprotrain.scheduling.states import state_for
from reprotrain.scheduling.tasks import Stages


@flow(name="benchmark")
def benchmark(
    spec: Path = Path("configs/benchmarks.yml"),
    benchmarks: list[str] | None = None,
    include_convergence: bool = False,
    local: bool = False,
    timeout: PositiveFloat | None = None,
) -> State:
    """Run a benchmarks.yml file.

    Args:
        spec: The file, from the project's root.
        benchmarks: Names in it; all, if none is given.
        include_convergence: Run those named *_conv too.
        local: Run the command inside poprun or mpirun by itself.
        timeout: Longest time for a variant, in seconds.
    """
    try:
        with holding_project(), Dvc() as dvc:
            jobs = [Job(v, local) for v in select([spec], benchmarks or [], include_convergence)]
            results = []
            for result in run_jobs(jobs, new_log_folder(), timeout, show=get_run_logger().info):
                results.append(result)
                record_benchmark(result)
            publish_benchmarks(results)
            stages = Stages(dvc, read_graph())
            stages.run([SURVEY, REPORT])
            require_passed(results)
            if obstacle := stages.obstacle(REPORT):
                raise obstacle
    except (InputError, RunError) as error:
        return state_for(error)
    return Completed()
