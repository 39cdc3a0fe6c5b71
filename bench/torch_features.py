"""Features from transformers or timm as a contender: eager, channels-last, on all cores."""

import sys
from importlib import import_module
from typing import Any

import numpy as np
import torch
from PIL import Image

from bench import workload

_BATCH, _SIDE = 4, 224
_MEAN, _DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def backbone(name: str, commit: str) -> Any:
    """The model of this name on Hugging Face, as a function from images to features."""
    try:
        import_module("torchvision")
    except RuntimeError:  # Beside a CPU build of PyTorch, it lacks two detection ops.
        for op in ("nms", "qnms"):
            torch.library.define(f"torchvision::{op}", "(Tensor a, Tensor b, float c) -> Tensor")
    if name.startswith("timm/"):
        create = import_module("timm").create_model
        resnet = create(f"hf-hub:{name}@{commit}", pretrained=True, num_classes=0)
        return resnet.eval().to(memory_format=torch.channels_last)
    model = import_module("transformers").AutoModel.from_pretrained(name, revision=commit).eval()
    return lambda images: model(images).pooler_output


def main(job: dict[str, Any]) -> None:
    """Answer with the features, and then with the seconds that they take whenever asked."""
    model, stored = backbone(job["model"], job["commit"]), np.load(job["images"])

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def embed() -> Any:
        features = []
        for start in range(0, len(stored), _BATCH):
            images = map(Image.fromarray, stored[start : start + _BATCH])
            resized = [image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC) for image in images]
            batch = (torch.from_numpy(np.array(resized)) / 255 - _MEAN) / _DEVIATION
            features.append(model(batch.permute(0, 3, 1, 2)))
        return torch.cat(features)

    sys.stdin.readline()
    workload.answer(embed().tolist())
    workload.serve_rounds(embed)


main(workload.job())
