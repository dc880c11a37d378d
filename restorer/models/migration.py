"""Conversion of model format 1 to format 2, in memory. The formats differ only in tensor names."""

# For each component: its name in format 2, and the new name of each renamed module.
_FORMAT_1_NAMES = {
    "network": (
        "network",
        {
            "reader": "condition_mlp",
            "gains": "film_scales",
            "biases": "film_shifts",
            "shrinks": "downsamplers",
            "enlarges": "upsamplers",
            "first": "conv1",
            "second": "conv2",
        },
    ),
    "profiler": (
        "noise_estimator",
        {
            "reader": "patch_encoder",
            "rereaders": "context_blocks",
            "overall": "global_head",
            "by_tone": "intensity_head",
            "by_place": "spatial_head",
            "trust": "attention",
            "summary": "output_mlp",
            "vote": "projection",
            "settle": "output_mlp",
        },
    ),
}


def migrate_tensor_name(name: str) -> str:
    """The format 2 name of a format 1 tensor, such as "network.gains.0.weight"."""
    component, *modules = name.split(".")
    component, new_names = _FORMAT_1_NAMES.get(component, (component, {}))
    return ".".join([component, *(new_names.get(module, module) for module in modules)])
