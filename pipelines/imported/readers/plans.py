"""From nnU-Net's plans.json and dataset.json to a recipe. Class names are only looked up."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pipelines.contract import InputError
from pipelines.imported.recipe import Interpolation, Labels, Scale, UNetPlan

Json = Mapping[str, Any]
Meant = TypeVar("Meant")

PACKAGE = "dynamic_network_architectures.architectures"
IS_RESIDUAL = {
    f"{PACKAGE}.unet.PlainConvUNet": False,
    f"{PACKAGE}.unet.ResidualEncoderUNet": True,
    f"{PACKAGE}.residual_unet.ResidualEncoderUNet": True,
    "PlainConvUNet": False,
    "ResidualEncoderUNet": True,
}
USUAL_DEPTH = 2  # where plans do not say. A checkpoint that differs is refused
SLOPES = {"LeakyReLU": 0.01, "ReLU": 0.0}
# The first two read a file's axes as they are, so the plans do not say how the scans lay.
ORIENTATIONS = {
    **dict.fromkeys(("SimpleITKIO", "NibabelIO"), None),
    **dict.fromkeys(("SimpleITKIOWithReorient", "NibabelIOWithReorient"), "RAS"),
}
SCALES = {
    "CTNormalization": "fixed",
    "NoNormalization": "fixed",
    "ZScoreNormalization": "z-score",
    "RescaleTo01Normalization": "range",
}


def known(what: str, name: Any, table: Mapping[Any, Meant]) -> Meant:
    if name not in table:
        raise InputError(f"Its {what} is '{name}', which contourd cannot run.")
    return table[name]


def expect(what: str, name: Any, *allowed: Any) -> None:
    known(what, name, dict.fromkeys(allowed))


def torch_name(path: str | None) -> str | None:
    return path and re.sub(r"^torch\.nn\.(modules\.\w+\.)?", "", path)


def configuration(plans: Json, name: str, children: Sequence[str] = ()) -> Json:
    if name in children or name not in plans["configurations"]:
        raise InputError(
            f"Its configuration '{name}' is not in its plans, or inherits from itself."
        )
    own: Json = plans["configurations"][name]
    parent = own.get("inherits_from")
    return {**configuration(plans, parent, (*children, name)), **own} if parent else own


def refuse_the_unusual(plans: Json, settings: Json) -> None:
    if earlier := settings.get("previous_stage"):
        raise InputError(f"It is a cascade on '{earlier}'. Import its 3d_fullres model instead.")
    expect("preprocessor", settings["preprocessor_name"], "DefaultPreprocessor")
    expect("label manager", plans.get("label_manager", "LabelManager"), "LabelManager")


def network_of(settings: Json, folds: Sequence[str]) -> UNetPlan:
    architecture = settings.get("architecture") or as_of_today(settings)
    axes = len(settings["patch_size"])
    residual = known("network", architecture["network_class_name"], IS_RESIDUAL)
    given = dict(architecture["arch_kwargs"])
    levels = min(given.pop("n_stages"), 99)

    def listed(key: str, count: int = levels) -> Any:
        return spread(given.pop(key), count)

    expect("convolution", torch_name(given.pop("conv_op")), f"Conv{axes}d")
    expect("norm", torch_name(given.pop("norm_op", None)), f"InstanceNorm{axes}d")
    expect("dropout", torch_name(given.pop("dropout_op", None)), None, "Dropout", f"Dropout{axes}d")
    slope = known("activation", torch_name(given.pop("nonlin", None)), SLOPES)
    plan = UNetPlan(
        residual=residual,
        widths=listed("features_per_stage"),
        kernels=tuple(spread(each, axes) for each in listed("kernel_sizes")),
        strides=tuple(spread(each, axes) for each in listed("strides")),
        depths=listed("n_blocks_per_stage" if residual else "n_conv_per_stage"),
        decoder_depths=listed("n_conv_per_stage_decoder", levels - 1),
        bias=given.pop("conv_bias", False),
        eps=(given.pop("norm_op_kwargs", None) or {}).get("eps", 1e-5),
        slope=(given.pop("nonlin_kwargs", None) or {}).get("negative_slope", slope),
        folds=tuple(folds),
    )
    for key, value in given.items():
        if value and key not in ("dropout_op_kwargs", "deep_supervision"):
            raise InputError(f"Its network has the setting '{key}', which contourd cannot run.")
    return plan


def spread(value: Any, count: int) -> Any:
    return [value] * count if isinstance(value, int) else value


def as_of_today(settings: Json) -> Json:
    """Earlier releases of nnU-Net v2 kept the network's sizes under other keys."""
    levels = len(settings["conv_kernel_sizes"])
    depths = settings.get("n_conv_per_stage_encoder", USUAL_DEPTH)
    axes = len(settings["patch_size"])
    first, most = settings["UNet_base_num_features"], settings["unet_max_num_features"]
    residual = known("network", settings["UNet_class_name"], IS_RESIDUAL)
    sizes = {
        "n_stages": levels,
        "features_per_stage": [min(first * 2**level, most) for level in range(levels)],
        "kernel_sizes": settings["conv_kernel_sizes"],
        "strides": settings["pool_op_kernel_sizes"],
        "n_blocks_per_stage" if residual else "n_conv_per_stage": depths,
        "n_conv_per_stage_decoder": settings.get("n_conv_per_stage_decoder", USUAL_DEPTH),
    }
    layers = {"conv_op": f"Conv{axes}d", "norm_op": f"InstanceNorm{axes}d", "nonlin": "LeakyReLU"}
    return {
        "network_class_name": settings["UNet_class_name"],
        "arch_kwargs": {**sizes, **layers, "conv_bias": True},
    }


def scale_of(plans: Json, settings: Json, dataset: Json) -> Scale:
    channels = list((dataset.get("channel_names") or dataset["modality"]).values())
    scheme = settings["normalization_schemes"][0]
    by = known("normalisation", scheme, SCALES)
    says_ct = bool(re.search(r"(?<![a-z])ct|nonorm|zscore|rescale", channels[0], re.IGNORECASE))
    if len(channels) > 1 or not (says_ct or scheme == "CTNormalization"):
        raise InputError(f"It takes {' and '.join(channels)}, but is given a CT alone.")
    if by == "z-score" and settings["use_mask_for_norm"][0]:
        raise InputError("It has use_mask_for_norm, which contourd cannot run.")
    if scheme != "CTNormalization":
        return Scale.model_validate({"by": by})
    early = plans.get("foreground_intensity_properties_by_modality")  # the first releases' key
    facts = (early or plans["foreground_intensity_properties_per_channel"])["0"]
    window = facts["percentile_00_5"], facts["percentile_99_5"]
    return Scale(window_hu=window, offset=facts["mean"], divisor=facts["std"])


def interpolation_of(settings: Json, of: str) -> Interpolation:
    expect("resampling", settings[f"resampling_fn_{of}"], "resample_data_or_seg_to_shape")
    given = {"order": 3, **settings[f"resampling_fn_{of}_kwargs"]}
    expect("resampling's is_seg", given.pop("is_seg", False), False)
    return Interpolation.model_validate(given)


def labels_of(dataset: Json) -> tuple[Labels, dict[str, Any]]:
    """Each name's values, and what the recipe is to say of the network's channels."""
    every = {
        name: tuple(map(int, values if isinstance(values, list) else [values]))
        for name, values in dataset["labels"].items()
        if name != "ignore"
    }
    labels = {name: values for name, values in every.items() if any(values)}
    if any(len(values) > 1 for values in every.values()):
        order = dataset["regions_class_order"]
        return labels, {"channels": len(labels), "threshold": 0, "regions": order}
    return labels, {"channels": len({0, *(values[0] for values in labels.values())})}
