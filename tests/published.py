"""Tiny made-up models, in the files that transformers publishes."""

import json

import numpy as np
from safetensors.numpy import save_file

WIDTH, DEPTH, HEADS, PATCH, GRID, CLASSES = 8, 2, 2, 4, 3, 3
_PROCESSORS = {
    "vit": {"do_resize": True, "image_mean": [0.5] * 3, "image_std": [0.25] * 3, "size": 12},
    "dinov2": {
        "image_processor_type": "BitImageProcessor",
        "size": {"shortest_edge": 15},
        "crop_size": {"height": 12, "width": 12},
        "image_mean": [0.4, 0.5, 0.6],
        "image_std": [0.2, 0.3, 0.4],
    },
}


def write_vit(folder, kind="dinov2", width=WIDTH, seed=0, steps=None, **changes):
    """Write a DINOv2, or a ViT with a head, and return its tensors."""
    is_dino = kind == "dinov2"
    norms = ("norm1", "norm2") if is_dino else ("layernorm_before", "layernorm_after")
    mlp = ("mlp.fc1", "mlp.fc2") if is_dino else ("intermediate.dense", "output.dense")
    layers = {"embeddings.patch_embeddings.projection": (width, 3, PATCH, PATCH)}
    layers["layernorm"] = (width,)
    shapes = {"embeddings.cls_token": (1, 1, width)}
    shapes["embeddings.position_embeddings"] = (1, 1 + GRID**2, width)
    for block in (f"encoder.layer.{number}" for number in range(DEPTH)):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{part}"] = (width, width)
        layers |= {f"{block}.{norm}": (width,) for norm in norms}
        layers |= {f"{block}.{mlp[0]}": (3 * width, width), f"{block}.{mlp[1]}": (width, 3 * width)}
        shapes |= {f"{block}.layer_scale{n}.lambda1": (width,) for n in (1, 2) if is_dino}
    if not is_dino:
        layers["classifier"] = (CLASSES, width)
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(seed)
    tensors = {
        name: np.float32(random.normal(size=shape) * 2 / width**0.5)
        for name, shape in shapes.items()
    }
    config = {
        "architectures": ["Dinov2Model" if is_dino else "ViTForImageClassification"],
        "model_type": kind,
        "hidden_size": width,
        "num_hidden_layers": DEPTH,
        "num_attention_heads": HEADS,
        "patch_size": PATCH,
        "image_size": PATCH * GRID,
        "layer_norm_eps": 0.01,
    } | ({"mlp_ratio": 3} if is_dino else {"intermediate_size": 3 * width})
    folder.mkdir(exist_ok=True)
    prefixed = {n if is_dino or "classifier" in n else f"vit.{n}": t for n, t in tensors.items()}
    save_file(prefixed, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | changes))
    (folder / "preprocessor_config.json").write_text(json.dumps(_PROCESSORS[kind] | (steps or {})))
    return tensors
