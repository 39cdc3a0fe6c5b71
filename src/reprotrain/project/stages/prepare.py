"""The `prepare` stage: from a dataset's source to its prepared data."""

from reprotrain.data.prepare import prepare
from reprotrain.data.store.reader import Store
from reprotrain.project.params import read_params
from reprotrain.project.paths import HERE
from reprotrain.project.prepared_data import (
    drop_earlier_data,
    remember_source,
    restore_earlier_data,
    stamp_of_missing_source,
)
from reprotrain.project.stages.process import stage


def main(name: str) -> None:
    """Prepare the dataset `name`. If its source is bad, the data that it had before stays."""
    restore_earlier_data(name)
    with stage(HERE.params):
        request = read_params().datasets[name]
        if not stamp_of_missing_source(name, request):
            prepare(request, HERE.data / name)
            remember_source(name, request)
        drop_earlier_data(name)
        store = Store(HERE.data / name)
        data, scored = store.manifest.summary, store.split_name("validation") or "validation"
        classes = f" in {data.class_count} classes" if data.class_count else ""
        sizes = f"{data.train_samples:,} training and {data.validation_samples:,} {scored}"
        if data.train_samples or data.validation_samples:
            print(f"{data.name}: {sizes} {data.sample_name}{classes}")
