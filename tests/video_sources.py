"""Real MP4 files in the layouts of WebVid and MSR-VTT."""

import io
import json
import pickle

import numpy as np

from reprotrain.data.sources.synthetic import moving_shapes
from reprotrain.data.video_files import write_mp4
from tests.sources import write_files

TINY_FROZEN = {
    "model": "frozen_in_time",
    "model_size": "tiny",
    "image_size": 16,
    "patch_size": 8,
    "frames": 2,
    "caption_tokens": 8,
    "dropout_rate": 0,
}


def counting_clip(frames):
    """Frame n is grey 20 n."""
    write_mp4(
        file := io.BytesIO(), [np.full((16, 16, 3), 20 * n, np.uint8) for n in range(frames)], 16
    )
    return file.getvalue()


def write_webvid(folder, train=12, validation=5):
    files = {}
    for split, count in (("training", train), ("inference", validation)):
        table = "videoid,name,page_idx,page_dir,duration\n"
        for number, clip in enumerate(moving_shapes(split, count)):
            files[f"videos/000001_000050/{split}{number}.mp4"] = clip.content
            table += f'{split}{number},"{clip.captions[0]}, slowly",1,000001_000050,PT00H00M01S\n'
        files[f"metadata/results_2M_{split}.csv"] = table
    return write_files(folder, files)


def write_msrvtt(folder):
    """Six clips with three captions each. The last two validate, with captions 2 and 1."""
    names, lists = [f"video{number}" for number in range(6)], "high-quality/structured-symlinks"
    notes = [
        {"image_id": name, "caption": f"{name} caption {n}"} for n in range(3) for name in names
    ]
    chosen = {"video4": np.int64(2), "video5": 1}
    files = {f"videos/all/{name}.mp4": counting_clip(1 + n) for n, name in enumerate(names)} | {
        "annotation/MSR_VTT.json": json.dumps({"annotations": notes}),
        f"{lists}/train_list_jsfusion.txt": "\n".join(names[:4]),
        f"{lists}/val_list_jsfusion.txt": "\n".join(names[4:]),
        f"{lists}/jsfusion_val_caption_idx.pkl": pickle.dumps(chosen, protocol=2),
    }
    return write_files(folder, files)
