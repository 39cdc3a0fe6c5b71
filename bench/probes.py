"""Linear probes: the cost of a second one on the same features, and the memory at two sizes."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from reprotrain.data.prepare import prepare_cached
from reprotrain.data.request import DataRequest


def measured_run(data: Path, *flags: str) -> dict[str, float]:
    """The accuracy and the costs of `reprotrain train`, on data that is prepared beforehand."""
    prepare_cached(DataRequest(data_dir=str(data)))
    with TemporaryDirectory() as run:
        command = [sys.executable, "-m", "reprotrain", "train", *flags]
        command += ["--data-dir", str(data), "--logs-path", run]
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        return {
            "seconds": time.perf_counter() - began,
            "CPU seconds": usage.ru_utime + usage.ru_stime,
            "peak MB": usage.ru_maxrss / 1e3,
            "folder MB": sum(file.stat().st_size for file in Path(run).iterdir()) / 1e6,
            "accuracy": pd.read_csv(Path(run, "validation.csv")).val_acc.iloc[-1],
        }


def _noise(folder: Path, count: int) -> Path:
    images = np.random.default_rng(count).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    np.savez(file := folder / f"{count}.npz", images=images, labels=np.arange(count) % 10)
    return file


def _show(title: str, rows: dict[str, dict[str, float]]) -> None:
    table = pd.DataFrame(rows).T.drop(columns="accuracy")
    table.loc["ratio"] = table.iloc[1] / table.iloc[0]
    print(f"\n{title}\n{table.round(2).to_string()}", flush=True)


def second_probe(folder: Path) -> None:
    """Print the costs of a linear probe of DINOv2, and of another with a different C."""
    data, flags = _noise(folder, 2000), ("--config", "dinov2_small_probe", "--linear-probe-c")
    rows = {name: measured_run(data, *flags, c) for name, c in (("first", "1"), ("second", "0.1"))}
    _show("DINOv2-small on 2,000 images at 224 pixels", rows)


def memory_by_images(folder: Path) -> None:
    """Print the peak memory of a cheap backbone's linear probe, on few and on many images."""
    flags = ["--init-path", "timm/resnet18.a1_in1k", "--image-size", "64"]
    flags += ["--linear-probe", "--linear-probe-c", "0.01"]
    rows = {f"{n:,} images": measured_run(_noise(folder, n), *flags) for n in (1000, 8000)}
    _show("ResNet-18 at 64 pixels, where an image has 49 kB and its features 4 kB", rows)
