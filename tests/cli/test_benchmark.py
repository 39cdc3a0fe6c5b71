import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import psutil
import pytest

SPEC = r"""
common_options: &common
  data:
    throughput: {regexp: 'loss.*tput=([e\d\+\.]+)', skip: 1}
    loss: {regexp: 'loss=([\d\+\.e]+)', reduction_type: final}
cifar_convnet:
  <<: *common
  parameters: {last: "1e-05, nan", speed: [30, 9]}
  env: {TEXT: "a b; $(c)"}
  cmd: poprun --num-replicas 1 python train.py {last} {speed} $TEXT ""
  derived: {per_unit: {expr: "{throughput} / {speed}"}}
  thresholds: {throughput: {min: 20}}
long_conv: {cmd: python absent.py}
"""
TRAIN = r"""
import sys
assert sys.argv[3:] == ["a b; $(c)", ""]
print(f"loss=3.0, tput=1\rloss=2.0, tput={sys.argv[2]}\rloss={sys.argv[1]}, tput={sys.argv[2]}")
"""
HANG = """
import subprocess, sys, time
print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"]).pid)
time.sleep(99)
"""


def results():
    by_benchmark = json.loads(Path("out/benchmark_results.json").read_text())
    return [result for group in by_benchmark.values() for result in group]


def test_variants_run_and_failures_set_the_status(cli):
    Path("spec.yml").write_text(SPEC)
    Path("train.py").write_text(TRAIN)
    assert "3 of 4 benchmarks failed" in cli(
        "benchmark --spec spec.yml --log-dir out --local", status=1
    )
    assert results()[0]["metrics"] == {"throughput": 30, "loss": 1e-05, "per_unit": 1}
    assert [result["failures"] for result in results()[:3]] == [
        [],
        ["throughput: 9 is below 20"],
        ["loss: it was nan"],
    ]
    table = pd.read_csv("out/benchmark_results.csv")
    assert table["Variant name"][0] == "cifar_convnet_last_1e-05_speed_30"
    cases = ElementTree.parse("out/benchmark_results.xml").getroot()
    assert [not len(case) for case in cases] == table.passed.tolist() == [True, False, False, False]


def test_a_time_out_ends_the_children_too_and_the_next_one_runs(cli):
    Path("hang.py").write_text(HANG)
    Path("spec.yml").write_text(
        "a: {cmd: python hang.py, timeout: 3}\nb: {cmd: absent}\nc: {cmd: python x.py}\n"
        "d: {cmd: python -V}"
    )
    cli("benchmark --spec spec.yml --log-dir out", status=1)
    assert [result["exitcode"] for result in results()] == [None, None, 2, 0]
    assert results()[0]["failures"] == ["it was stopped after 3 seconds"]
    child = int(Path("out/1-a.log").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("poprun", "poprun", "poprun is not installed; give --local"),
        ("poprun", "$UNSET_VARIABLE", "'UNSET_VARIABLE', which is not set"),
        ("py {last}", "py {lost}", "unknown parameter 'lost'"),
        ("env:", "envs:", "unknown key 'envs'"),
        ("skip: 1", "skips: 1", "data: throughput: unknown key 'skips'"),
        (r"loss=([\d\+\.e]+)", "loss", "needs exactly one"),
        ("{throughput: {min", "{speed: {min", "unknown metric 'speed'"),
        ("cifar_convnet", "cifar_conv", "no benchmark is left"),
    ],
)
def test_bad_specs_run_nothing(cli, old, new, message):
    Path("spec.yml").write_text(SPEC.replace(old, new))
    assert re.search(message, cli("benchmark --spec spec.yml --log-dir out", status=2))
    assert not Path("out").exists()


def test_graphcores_files_list_their_variants(cli, test_data):
    def listed(name, flags=""):
        lines = cli("benchmark --list --spec", test_data / f"cases/{name}.yml", flags).splitlines()
        return dict(line.split(": ", 1) for line in lines)

    assert list(listed("fit_benchmarks")) == ["pytorch_fit_pretrain_gen_pod16"]
    commands = list(listed("fit_benchmarks", "--include-convergence --local").values())
    assert [command.split()[:2] for command in commands] == [["python", "run.py"]] * 4
    assert "--arch.args.load_checkpoint '' " in commands[0]
    assert "--micro-batch-size 2 " in listed("other_unet")["tf2_unet_infer_gen_pod4_batchsize_2"]
    yolo = listed("other_yolo")
    name = "batch_size_4_device_iterations_10_img_size_416_max_detections_100_topk_nums_900"
    assert len(yolo) == 8
    assert yolo[f"pytorch_yolov4_infer_real_pod4_{name}"].endswith("100 --pre-nms-topk-k 900")
    assert listed("other_vae_derived")["tf1_mcmc_vae_synth_pod4"].endswith("--no-testing -b 3072")


def test_our_log_lines_fit_graphcores_patterns(cli, tiny_source):
    printed = cli("train --model-size 8 --iterations 2 --logs-path run --data-dir", tiny_source)
    rows = pd.read_csv("run/training.csv")
    for pattern, column in [
        (r"loss=([\d\+\.e]+)", "loss_batch"),
        (r"loss.*tput=([e\d\+\.]+)", "img_per_sec"),
    ]:
        found = list(map(float, re.findall(pattern, printed)))
        assert found == pytest.approx(rows[column].tolist(), abs=0.051)


@pytest.mark.slow
def test_our_own_file_runs(cli):
    cli("benchmark --log-dir out")
    assert [result["metrics"]["throughput"] > 0 for result in results()] == [True] * 5
