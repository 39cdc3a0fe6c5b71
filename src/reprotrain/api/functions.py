"""The public functions: plan, train, validate and load a run. The command line calls these too."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from numpy.typing import ArrayLike

from reprotrain.api.project import Project
from reprotrain.api.run import PathLike, Run
from reprotrain.api.verification import find_data
from reprotrain.base.errors import InputError, quoted
from reprotrain.base.machine.worker_job import launched_job
from reprotrain.data.prepare import describe, find_cached, prepare_arrays
from reprotrain.data.request import DataRequest
from reprotrain.data.store.reader import Store
from reprotrain.project.paths import HERE
from reprotrain.project.stored_runs import folder_named
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.schema.fields import Effect
from reprotrain.recipes.settings import Settings, check_settings, plain_values
from reprotrain.report.claims import read_claims
from reprotrain.runs.engine_files.freshness import require_same_user_code
from reprotrain.runs.events import Listener
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.listeners import print_warning, progress_display
from reprotrain.trainers.builtin.child_process import call_in_child_process
from reprotrain.trainers.builtin.selection import Selection, run_to_restore, select
from reprotrain.user_code.modules import reference_to
from reprotrain.user_code.observer import observing
from reprotrain.user_code.pickled import is_in_place, using_function

LabelledImages = tuple[ArrayLike, ArrayLike]

# What errors call the place where an option was written.
_ORIGIN = "keyword arguments"


def make_plan(
    recipe: str | None = None,
    *,
    data: LabelledImages | None = None,
    validation_data: LabelledImages | None = None,
    classes: Sequence[str] | None = None,
    config_path: PathLike | None = None,
    **options: Any,
) -> Plan:
    """Return the plan of a run: every option made explicit, with its counts and departures.

    It takes the recipe, data and options that `train` does, and trains nothing. The ways in which
    the plan departs from its recipe are in `plan.deviations`.

    Example:
        >>> plan = make_plan("fashion_resnet8", epochs=2)
        >>> plan.counts.iterations, plan.parameters, plan.deviations
        >>> runs = [train(plan, seed=seed) for seed in (1, 2, 3)]
    """
    settings, function_hash = _checked(options)
    selection = select(recipe, settings, Path(config_path) if config_path else None)
    store = _prepared_arrays(selection, data, validation_data, classes)
    summary = store.manifest.summary if store else describe(selection.data_request)
    with using_function(function_hash), observing():
        return selection.plan(summary)


def train(
    recipe: str | Plan | None = None,
    *,
    data: LabelledImages | None = None,
    validation_data: LabelledImages | None = None,
    classes: Sequence[str] | None = None,
    config_path: PathLike | None = None,
    callbacks: Iterable[Listener] = (),
    progress: bool = True,
    in_process: bool = False,
    **options: Any,
) -> Run:
    """Prepare the data, train and validate one run, and return it.

    Training happens in a new process. So each run has its own devices and threads, and the caller's
    random state and Keras session stay as they are. An interrupt, or an exception from a callback,
    saves the run and is then raised; `restore_path`, or the same `logs_path`, resumes it.

    Args:
        recipe: A recipe's name, or a plan from `make_plan`. Without one, the options say it all.
        data: Training images and their labels, as arrays. Images are uint8, of shape (N, H, W),
            (N, H, W, 1) or (N, H, W, 3). Labels are class numbers from 0, or class names.
        validation_data: The same for validation. Without it, a part of `data` is held out.
        classes: The names of the arrays' classes, in order.
        config_path: A file of recipes to look in, in place of `configs/`.
        callbacks: Functions that are called, in this process, with each of the run's events.
        progress: Whether to show progress. Warnings are shown in any case.
        in_process: Whether to train in this process, as a debugger needs. The first such run
            fixes TensorFlow's devices and threads for all later ones, and an interrupt there
            raises a `RunError`.
        **options: Any option, such as `epochs`, `seed` or `logs_path`. `model` may be a function.

    Raises:
        InputError: An option, a file or the data is wrong.
        RunError: The run began and did not finish.

    Example:
        >>> run = train("fashion_resnet8", seed=1)
        >>> run.verdict, run.training.plot(x="epoch", y="loss_avg")
        >>> def small(classes):
        ...     return keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(classes)])
        >>> run = train(model=small, dataset="fashion-mnist-sample", epochs=1)
    """
    listeners = _listeners(callbacks, progress)
    settings, function_hash = _checked(options)
    read_claims()  # A broken claim should not come to light after the training.
    job = launched_job()
    chosen: Plan | Selection
    if isinstance(recipe, Plan):
        if any(part is not None for part in (data, validation_data, classes, config_path)):
            raise InputError("a plan has its recipe and data already; give them to make_plan")
        chosen = _for_this_run(recipe, settings)
        store, function_hash = _data_of(recipe), recipe.model_hash
        keeps_folder = chosen.options.logs
    else:
        chosen = select(recipe, settings, Path(config_path) if config_path else None)
        chosen = chosen.with_workers(job.size) if job else chosen
        store = _prepared_arrays(chosen, data, validation_data, classes) or chosen.prepare_data()
        chosen.check(store.manifest.summary)
        if chosen.restored and not function_hash:
            function_hash = chosen.restored.model_hash
        keeps_folder = chosen.settings.get("logs", True)
    temporary = None if keeps_folder else TemporaryDirectory(prefix="reprotrain-")
    work = partial(_train, chosen, store.folder, Path(temporary.name) if temporary else None)
    with using_function(function_hash):
        folder = work(listeners) if in_process or job else call_in_child_process(work, listeners)
    return Run(folder, function_hash=function_hash, temporary=temporary)


def validate(
    run: Run | PathLike,
    *,
    callbacks: Iterable[Listener] = (),
    progress: bool = True,
    in_process: bool = False,
    **options: Any,
) -> Run:
    """Score every checkpoint of a finished run again, write validation.csv, and return the run.

    The options are `workers`, `device`, and `data_dir` with its settings if the run's data is
    neither in a project nor in the cache. The other arguments are those of `train`.

    Example:
        >>> validate("logs/my-run", device="cpu").validation
    """
    listeners, (source, _) = _listeners(callbacks, progress), _checked(options)
    if not isinstance(run, Run):
        run = load_run(run)
    read_claims()
    workers, device = source.pop("workers", 1), source.pop("device", None)
    if others := [key for key in source if key not in DataRequest.model_fields]:
        raise InputError(f"validate takes workers, device and the data's source, not {others[0]}")
    store = find_data(RunFolder(run.path), run.plan.data, source)
    work = partial(
        _validate, run.path, run.validation_folder, store.folder.absolute(), workers, device
    )
    with run.at_home():
        require_same_user_code(RunFolder(run.path))
        if in_process or launched_job():
            with run.running_code():
                work(listeners)
        else:
            call_in_child_process(work, listeners)
    return run


def load_run(folder: PathLike, model: Callable[..., Any] | None = None) -> Run:
    """Return the run in a folder, finished or not. It is only read, and no code of it is run.

    Args:
        folder: A run's folder, or an experiment's, which stands for its lowest seed. In a
            project's root, `NAME` and `NAME/seed-2` do too. The run of a project's experiment, or
            of one recorded in reports/reproductions/, has the verdict of all its seeds.
        model: The function that the run was trained with, if that was defined in a script or a
            notebook. Only `predict`, `export` and `keras_model` need it.

    Example:
        >>> load_run("outputs/runs/quickstart/seed-2").validation
    """
    path = RunFolder.within(folder_named(folder)).path.absolute()
    root, experiment = path.parent.parent.parent.parent, path.parent.name
    if path.parent.parent == root / HERE.runs and (root / HERE.params).is_file():
        project = Project(root)
        judge = partial(project.outcome, experiment) if experiment in project.experiments else None
        validation = root / HERE.validation / experiment / path.name
        return Run(path, validation, judge, home=root)
    function_hash = None
    if model:
        reference, function_hash = reference_to(model)
        if reference != (trained := RunFolder(path).plan_as(Plan).options.model):
            raise InputError(f"{folder} was trained with the model {trained}, not {reference}")
    return Run(path, function_hash=function_hash)


def _checked(options: dict[str, Any]) -> tuple[Settings, str | None]:
    """Keywords as settings, and the hash of their model if it is a function from no module."""
    written = plain_values(options)
    model, function_hash = written.get("model"), None
    if callable(model) or (isinstance(model, str) and is_in_place(model)):
        written["model"], function_hash = reference_to(model)
    return check_settings(written, _ORIGIN), function_hash


def _listeners(callbacks: Iterable[Listener], progress: bool) -> list[Listener]:
    listeners = [callbacks] if callable(callbacks) else list(callbacks)
    if odd := [listener for listener in listeners if not callable(listener)]:
        raise InputError(f"callbacks must be functions that take an event, not {quoted(odd[0])}")
    return [progress_display() if progress else print_warning, *listeners]


def _prepared_arrays(
    selection: Selection,
    data: LabelledImages | None,
    validation_data: LabelledImages | None,
    classes: Sequence[str] | None,
) -> Store | None:
    """The prepared form of the arrays, or None if there are none."""
    if data is None:
        if validation_data is not None or classes is not None:
            raise InputError("validation_data and classes go with arrays given as data")
        return None
    if rivals := [key for key in ("data_dir", "generated_data") if selection.overrides.get(key)]:
        raise InputError(f"data and {rivals[0]} both say what to train on; give only one of them")
    request = selection.data_request
    return prepare_arrays(
        data, validation_data, classes, request.validation_share, request.split_seed
    )


def _for_this_run(plan: Plan, settings: Settings) -> Plan:
    """The plan with a seed and folders, which are the only options that leave it the same plan."""
    if others := [key for key in settings if key not in plan.options.values(Effect.RUN)]:
        raise InputError(f"{others[0]} would make another plan; give it to make_plan")
    plan = plan.with_options(**settings)
    if restored := run_to_restore(plan.options.values(Effect.RUN)):
        return plan.with_options(seed=settings.get("seed", restored.record().seed))
    return plan


def _data_of(plan: Plan) -> Store:
    """The prepared data that a plan was made for, from the cache or else downloaded."""
    store = find_cached(plan.data)
    if not store.manifest.summary.holds(plan.data):
        raise InputError(
            f"the plan was made without its {plan.data.name} data; give data_dir to make_plan"
        )
    return store


def _train(
    chosen: Plan | Selection, data: Path, temporary: Path | None, listeners: Sequence[Listener]
) -> Path:
    """The part of `train` that needs TensorFlow. It returns the run's folder."""
    store = Store(data)
    with observing(store.folder):  # From the planning on, which imports the user's code.
        plan = chosen if isinstance(chosen, Plan) else _plan_to_train_here(chosen, store)
        _follow_unless_first(plan, store)
        from reprotrain.trainers.builtin.training import train_and_validate

        folder = train_and_validate(plan, store, listeners, launched_job(), temporary)
    return folder.path.absolute()


def _plan_to_train_here(selection: Selection, store: Store) -> Plan:
    """The selection's plan, made after this process's devices have been set up for it."""
    from reprotrain.engine.placement.devices import hide_others_gpus
    from reprotrain.engine.placement.planner import configure_devices_early
    from reprotrain.engine.planning import options_for

    options = options_for(selection.settings, store.manifest.summary)
    hide_others_gpus(options.device, options.workers, launched_job())
    configure_devices_early(options)
    return selection.plan(store.manifest.summary)


def _validate(
    path: Path,
    output: Path,
    data: Path,
    workers: int,
    device: str | None,
    listeners: Sequence[Listener],
) -> None:
    """The part of `validate` that needs TensorFlow."""
    folder, store = RunFolder(path), Store(data)
    plan = folder.plan_as(Plan).on_device(device)
    _follow_unless_first(plan, store)
    from reprotrain.engine import evaluation
    from reprotrain.engine.workers.roles import leading

    with leading(plan, store, workers, launched_job()) as group:
        evaluation.validate(folder, store, output, group, plan.options.device, listeners)


def _follow_unless_first(plan: Plan, store: Store) -> None:
    """Under mpiexec or srun, do the work of a worker other than 0 and then end its process."""
    if (job := launched_job()) and job.rank:
        from reprotrain.engine.workers.roles import follow

        follow(plan, store, job)
        raise SystemExit(0)
