"""An nnU-Net v2 results folder or zip, such as TotalSegmentator and CADS publish."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from pipelines.contract import InputError
from pipelines.imported.published import publisher_of
from pipelines.imported.readers import plans as planned
from pipelines.imported.readers.checkpoint import read_checkpoint, renamed
from pipelines.imported.readers.source import Source
from pipelines.imported.recipe import Found, Recipe, is_one_of_each

CHECKPOINT = re.compile(r"(.*/|)fold_(\d+|all)/checkpoint_(final|best)\.pth")
MOST_CHECKPOINT_BYTES = 5_000_000_000
ORIENTATION_ASSUMED = (
    "Its plans do not give the orientation of its training files, so LPS is assumed. If they had "
    "another, import it again with --orientation."
)


def read(source: Source, pick: str, folds: Sequence[str], orientation: str | None) -> Found:
    if orientation:
        orientation = orientation.upper()
        if not is_one_of_each(orientation):
            raise InputError("For --orientation, give three letters, such as RAS or LPS.")
    root, files = checkpoints_in(source, pick, folds)
    plans, dataset = (source.json(f"{root}{name}.json") for name in ("plans", "dataset"))
    stored = {
        fold: read_checkpoint(source.on_disk(file, MOST_CHECKPOINT_BYTES), file)
        for fold, file in files.items()
    }
    # The dataset's folder holds the trained model's. A zip may stand for either.
    folders = [name.removesuffix(".zip") for name in (source.path.absolute() / root).parts[-2:]]
    try:
        return found_in(plans, dataset, stored, folders, orientation)
    except ValidationError:
        raise
    except KeyError as error:
        raise InputError(f"Its plans, dataset.json or checkpoint lack {error}.") from error
    except (AttributeError, IndexError, TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"Its plans or dataset.json are not as nnU-Net writes them: {error}."
        ) from error


def checkpoints_in(source: Source, pick: str, folds: Sequence[str]) -> tuple[str, dict[str, str]]:
    """The trained model's folder, and the checkpoint of each fold. `all` is used if it is alone.

    Beside finished folds, one with only a best checkpoint may be half trained, so it is left out.
    """
    if any(name.endswith("plans.pkl") for name in source.sizes):
        raise InputError("It is of nnU-Net v1, whose plans are pickled. Only v2 can be read.")
    matches = [each for name in sorted(source.sizes) if (each := CHECKPOINT.fullmatch(name))]
    if not (roots := sorted({each[1] for each in matches})):
        raise InputError(
            "It holds no card.json, and no fold_N/checkpoint_final.pth or checkpoint_best.pth of "
            "nnU-Net v2."
        )
    picked = [root for root in roots if root.endswith(f"{pick}/")] or [
        root for root in roots if pick in root
    ]
    if len(picked) != 1:
        raise InputError(f"It holds {', '.join(roots)}. Choose one with --pick.")
    final, best = (
        {each[2]: each[0] for each in matches if each[1] == picked[0] and each[3] == kind}
        for kind in ("final", "best")
    )
    files = best | final if folds else final or best
    if lacking := sorted(set(folds) - set(files)):
        raise InputError(f"It has no finished fold {lacking[0]}. It has {', '.join(files)}.")
    chosen = folds or [fold for fold in files if fold != "all"] or ["all"]
    return picked[0], {fold: files[fold] for fold in chosen}


def found_in(
    plans: planned.Json,
    dataset: planned.Json,
    stored: dict[str, Any],
    folders: Sequence[str],
    orientation: str | None,
) -> Found:
    first = next(iter(stored.values()))
    trainer = str(first["trainer_name"])
    name = str(first["init_args"]["configuration"])
    settings = planned.configuration(plans, name)
    title = str(plans["dataset_name"])
    planned.refuse_the_unusual(plans, settings)
    publisher = publisher_of([title, *folders])
    by_reader = planned.known("reader", plans["image_reader_writer"], planned.ORIENTATIONS)
    orientation = orientation or by_reader or (publisher.orientation if publisher else None)
    resampling = {"force_separate_z": publisher.separate_z} if publisher else {}
    labels, outputs = planned.labels_of(dataset)
    network = planned.network_of(settings, list(stored))
    mirrors = "NoMirroring" not in trainer and first.get("inference_allowed_mirroring_axes")
    recipe = Recipe(
        network=network,
        axes="".join((orientation or "LPS")[::-1][axis] for axis in plans["transpose_forward"]),
        spacing_mm=settings["spacing"],
        patch=settings["patch_size"],
        scale=planned.scale_of(plans, settings, dataset),
        crops_zeros=True,
        going_in=planned.interpolation_of(settings, "data").model_copy(update=resampling),
        coming_out=planned.interpolation_of(settings, "probabilities").model_copy(
            update=resampling
        ),
        mirror_axes=mirrors or (),
        **outputs,
    )
    weights = {
        f"{number}.{key}": tensor
        for number, fold in enumerate(stored.values())
        for key, tensor in renamed(fold["network_weights"], len(network.widths)).items()
    }
    return Found(
        title,
        recipe,
        labels,
        weights,
        data=f"{title}, of {dataset.get('numTraining', 'some')} scans",
        credit=publisher.credit if publisher else "Not stated",
        training={"trainer": trainer, "configuration": name, "folds": " ".join(stored)},
        limits=() if orientation else (ORIENTATION_ASSUMED,),
        label_names=publisher.labels if publisher else {},
    )
