"""Keeping an MLflow server's copy of a project's runs up to date.

The server alone says what has been sent. A run there has a hash of its content as a tag, and is
marked as finished only once all of that has arrived. Another tag names the clone that sent it,
which alone deletes it: on a shared server, two people's projects may well have one name.
"""

import os
import re
import secrets
from collections.abc import Iterable
from typing import Any

from reprotrain.base.atomic import write_file
from reprotrain.base.documents import digest
from reprotrain.base.errors import RunError, concerning
from reprotrain.base.field_types import MAX_SEEDS
from reprotrain.base.machine.startup import require_extra
from reprotrain.project.params import Tracking
from reprotrain.project.paths import ProjectPaths
from reprotrain.project.tracking.tracked_runs import TrackedRun, tracked_runs
from reprotrain.report.outcome import Outcome
from reprotrain.report.verdict import Verdict

CONTENT_TAG, SENDER_TAG = "reprotrain.content", "reprotrain.sender"
_LONGEST_KEY, _LONGEST_VALUE = 250, 5000
# MLflow's own would wait for a quarter of an hour.
_PATIENCE = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "10", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
_SILENCE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}


def send_to_mlflow(tracking: Tracking, paths: ProjectPaths, outcomes: Iterable[Outcome]) -> str:
    """Make the server show these experiments as they now are, and say so in a line.

    A failure is a `RunError`, or an `InputError` without the extra. It leaves `paths.unsent`.
    """
    write_file(paths.unsent, secrets.token_hex())
    if not paths.sender.is_file():
        write_file(paths.sender, secrets.token_hex(8))
    os.environ.update(_PATIENCE | dict(os.environ) | _SILENCE)
    with concerning("sending runs to MLflow"):
        mlflow = require_extra("mlflow", "mlflow")
    project, new, deleted = tracking.project or paths.root.resolve().name, 0, []
    # What has no current plan here keeps the runs that were sent earlier.
    for outcome in (outcome for outcome in outcomes if outcome.verdict is not Verdict.NOT_RUN):
        name, runs = f"{project}/{outcome.name}", list(tracked_runs(outcome))
        try:
            client = mlflow.MlflowClient(tracking.mlflow)
            found = client.get_experiment_by_name(name)
            if found and found.lifecycle_stage != "active":
                deleted.append(name)
            elif found or runs:
                place = found.experiment_id if found else client.create_experiment(name)
                new += _mirror(client, place, runs, paths.sender.read_text())
        except Exception as error:  # Whatever answers at that address must cost no result.
            raise RunError(
                f"MLflow at {tracking.mlflow} did not take the runs ({_cause(error)}); "
                "the next `dvc repro` or `reprotrain track` sends them"
            ) from None
    paths.unsent.unlink(missing_ok=True)
    line = f"MLflow at {tracking.mlflow} is up to date, with {new} new run{'s' * (new != 1)}."
    return f"{line} Left out, as deleted there: {', '.join(deleted)}." if deleted else line


def _mirror(client: Any, experiment: str, runs: Iterable[TrackedRun], sender: str) -> int:
    """Make `runs` the sender's only ones in a server's experiment, and count those it lacked."""
    wanted = {digest([r.name, r.origin, r.ended, r.options, r.curves]): r for r in runs}
    ours = client.search_runs(
        [experiment], f"tags.`{CONTENT_TAG}` != ''", max_results=2 * MAX_SEEDS
    )
    kept = {}
    for sent in ours:
        if (content := sent.data.tags[CONTENT_TAG]) in wanted and content not in kept:
            kept[content] = sent
        elif sent.data.tags.get(SENDER_TAG) == sender:
            client.delete_run(sent.info.run_id)
    new = 0
    for content, run in wanted.items():
        began = round(1000 * run.began)
        sent = kept.get(content) or client.create_run(
            experiment, began, {CONTENT_TAG: content, SENDER_TAG: sender}, run.name
        )
        _renew_verdict(client, sent, run)
        if sent.info.status != "FINISHED":
            _complete(client, sent, run)
            new += 1
    return new


def _renew_verdict(client: Any, sent: Any, run: TrackedRun) -> None:
    from mlflow.entities import RunTag

    tags = {key: value and value[:_LONGEST_VALUE] for key, value in run.verdict.items()}
    changed = {key: value for key, value in tags.items() if sent.data.tags.get(key) != value}
    written = [RunTag(key, value) for key, value in changed.items() if value is not None]
    client.log_batch(sent.info.run_id, tags=written, synchronous=True)
    for key in (key for key, value in changed.items() if value is None):
        client.delete_tag(sent.info.run_id, key)


def _complete(client: Any, sent: Any, run: TrackedRun) -> None:
    """Send what the server lacks of a run, and mark it as finished."""
    from mlflow.entities import Metric, Param

    place, ended = sent.info.run_id, round(1000 * run.ended)
    points = (point for key in sent.data.metrics for point in client.get_metric_history(place, key))
    arrived = {(point.key, point.step) for point in points}
    metrics = [
        Metric(key, value, ended, step)
        for key, curve in zip(map(_as_key, run.curves), run.curves.values(), strict=True)
        for step, value in curve.items()
        if (key, step) not in arrived
    ]
    options = {_as_key(key): text[:_LONGEST_VALUE] for key, text in run.options.items()}
    # MLflow cuts these into batches of the sizes that it allows.
    client.log_batch(place, metrics, [Param(*pair) for pair in options.items()], synchronous=True)
    client.set_terminated(place, end_time=ended)


def _as_key(name: str) -> str:
    """A name in the characters that MLflow allows: `AP@50` becomes `AP at 50`."""
    return re.sub(r"[^\w./ -]", "_", name.replace("@", " at "))[:_LONGEST_KEY]


def _cause(error: BaseException) -> str:
    """Why a request failed, in none of the server's words, which may repeat a credential."""
    if earlier := error.__cause__ or error.__context__:
        return _cause(earlier)
    code = getattr(error, "strerror", None) or getattr(error, "error_code", None)
    return str(code or type(error).__name__)
