"""Keeping a study in the record: an entry for each experiment, and a file that joins them."""

from pathlib import Path

from reprotrain.base.atomic import replacing_folder
from reprotrain.project import paths
from reprotrain.project.outcomes import record_experiments
from reprotrain.project.params import StudyEntry
from reprotrain.report.reproductions.evidence import RecordedStudy
from reprotrain.report.studies.study import Study


def record_study(study: Study, entry: StudyEntry) -> Path:
    """Record a finished study, and return its own folder."""
    winner = [study.winner] if study.winner else []
    record_experiments([*(variant.outcome for variant in study.variants), *winner])
    variants = {variant.name: variant.options for variant in study.variants}
    stored = RecordedStudy(
        variants=variants, metric=entry.metric, margin=entry.margin, winner=entry.winner
    )
    with replacing_folder(paths.REPRODUCTIONS / study.name) as folder:
        stored.save(folder / RecordedStudy.FILE)
    return paths.REPRODUCTIONS / study.name
