"""The double against Graphcore's published API, and every recipe and family against the double."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from reprotrain.base.errors import InputError
from reprotrain.cli.flags import selection_from
from reprotrain.cli.main import build_parsers
from reprotrain.data.known import KNOWN
from reprotrain.data.prepare import describe
from reprotrain.engine.ipu.backend import IpuBackend
from reprotrain.engine.ipu.exported_program import ExportedProgram
from reprotrain.engine.ipu.sdk import checked_interpreter, runner_folder
from reprotrain.engine.ipu.sdk_settings import ipu_settings
from reprotrain.engine.planning import make_plan, options_for
from reprotrain.models.layers import GLOBAL_AVERAGE, Dense
from reprotrain.models.piece import Model, layer_piece
from reprotrain.models.registry import FAMILIES
from reprotrain.optim.precision import FULL_PRECISION
from reprotrain.recipes.catalogue import Catalogue
from tests.processes import run
from tests.training import known_options, small_program

pytestmark = pytest.mark.slow

DOUBLE = Path(__file__).parent / "double"
# Of the IPU Model, iterators and Keras's private optimisers, which the double does not have.
OUT_OF_REACH = {
    *(f"config.model_{rule}" for rule in ("select", "distributed", "version")),
    *(f"optimizer_output.{rule}" for rule in ("v2_extras", "tape_clash", "no_variables")),
    "iterator.eager",
    "outfeed.iterate",
}


def last_json(python, script, folder, *flags):
    return json.loads(run([python, DOUBLE / script, *flags], folder).splitlines()[-1])


def defaults_in(tree, prefix=""):
    for name, node in tree.items():
        if "children" in node:
            yield from defaults_in(node["children"], f"{prefix}{name}.")
        else:
            yield prefix + name, node["default"]


def test_the_double_has_the_published_api_and_its_refusals(doubled_python, test_data, tmp_path):
    published = json.loads((test_data / "spec/ipu_api.json").read_text())
    double = last_json(doubled_python, "show_api.py", tmp_path)
    assert double["options"] == dict(defaults_in(published["ipu_config"]))
    enums = {
        name.rpartition(".")[2]: entry["members"] for name, entry in published["enums"].items()
    }
    assert double["enums"] == enums
    signatures = published["functions"] | {n: c["init"] for n, c in published["classes"].items()}
    for name, parameters in double["signatures"].items():
        assert parameters == signatures[name]["params"], name
    assert double["raised"]["none"] == []
    for rule in (rule for rule in published["rules"] if rule["id"] not in OUT_OF_REACH):
        assert double["raised"][rule["id"]][:1] != ["AssertionError"], rule
        assert (rule["raises"] or "ValueError") in double["raised"][rule["id"]], rule


def test_stock_tensorflow_is_refused_without_the_double(stock_python):
    with pytest.raises(InputError, match="cannot import Graphcore's TensorFlow"):
        checked_interpreter(known_options(device="ipu", ipu_python=str(stock_python)))


def set_ups(test_data, cifar):
    catalogue = Catalogue()
    for name in json.loads((test_data / "cases/efficientnet_resolved.json").read_text())["configs"]:
        yield name, known_options(**catalogue.recipe(name).settings, device="ipu")
    for case in yaml.safe_load((test_data / "cases/seed_cases.yaml").read_text())["cases"]:
        words = " ".join(case["args"]).replace("CIFAR10_DIR", str(cifar)).split()
        selection = selection_from(
            build_parsers()[0].parse_args(["plan", *words, "--device", "ipu"])
        )
        yield case["id"], options_for(selection.settings, describe(selection.data_request))


def toy_export(store, stages):
    dense = [layer_piece(f"d{n}", Dense(f"d{n}", 4 if n else 1, 4)) for n in range(stages)]
    model = Model((layer_piece("mean", GLOBAL_AVERAGE), *dense))
    program = replace(small_program(store, micro_batch_size=1), model=model)
    groups = [["mean", "d0"], *([piece.name] for piece in dense[1:])]
    return ExportedProgram.of(
        program, list(program.trace(groups, FULL_PRECISION.compute)), FULL_PRECISION.storage
    )


def test_every_set_up_is_accepted_or_rightly_refused(doubled_python, test_data, real_cifar, tiny):
    """With a toy model in as many stages, since the real ones take minutes to compile."""
    expected, exports = {}, {}
    with runner_folder() as folder:
        for name, options in set_ups(test_data, real_cifar):
            stages = max(options.shards, 2)
            try:
                settings = ipu_settings(options, stages)
                expected[name] = options.gradient_accumulation_count * options.replicas
            except InputError as error:
                print("refused:", name, error)
                any_count = options.model_copy(update={"pipeline_schedule": "Sequential"})
                schedule = {"pipeline_schedule": options.pipeline_schedule}
                settings = ipu_settings(any_count, stages).model_copy(update=schedule)
                multiple = stages * (2 if "Grouped schedule" in str(error) else 1)
                expected[name] = f"the count must be a multiple of {multiple}"
            exports[stages] = exports.get(stages) or toy_export(tiny, stages)
            (folder / name).mkdir()
            exports[stages].write(folder / name, settings, seed=1)
        assert len(expected) == 60
        assert last_json(doubled_python, "try_exports.py", folder) == expected


def test_every_family_is_rebuilt_and_differentiated_under_the_old_tensorflow(doubled_python):
    large = {
        "alexnet": {"image_size": 67},
        "inception_v3": {},
        "efficientnet": {"depth_coefficient": 0.3},
    }
    expected = {}
    with runner_folder() as folder:
        for name in (name for name, family in FAMILIES.items() if family.kind == "images"):
            data = KNOWN["imagenet" if name in large else "cifar-10"].summary
            settings = {"model": name, "device": "ipu", "precision": "16.16"} | large.get(name, {})
            backend = IpuBackend(make_plan(None, settings, data))
            (folder / name).mkdir()
            backend.export.write(folder / name, backend.settings, seed=1)
            expected[name] = len(backend.program.model.weights)
        assert len(expected) == 11
        assert last_json(doubled_python, "try_exports.py", folder, "--trace") == expected
