"""Score one structure set against another."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from agent.cli.options import AsJson, ConfigFile, settings_if_any
from agent.cli.terminal import complain, figure, print_json, print_table, say, tracked
from agent.common.escaping import write_csv
from pipelines.contract import InputError

Reference = Annotated[
    Path,
    typer.Argument(
        exists=True, help="The contours to compare with: an RTSTRUCT or SEG, or a folder of them."
    ),
]
Scored = Annotated[
    Path,
    typer.Argument(
        exists=True, help="The contours to score: an RTSTRUCT or SEG, or a folder of them."
    ),
]
COLUMNS = {
    "dice": "Dice",
    "jaccard": "Jaccard",
    "volume_difference_percent": "Volume %",
    "mean_distance_mm": "Mean mm",
    "hd95_mm": "HD95 mm",
    "largest_distance_mm": "Largest mm",
    "surface_dice": "Surface Dice",
    "added_path_mm": "Added path mm",
}


def evaluate(
    reference: Reference,
    test: Scored,
    images: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True,
            help="A folder with the scans, if they are not with the structure sets. You can repeat "
            "the option.",
        ),
    ] = None,
    tolerance_mm: Annotated[
        float,
        typer.Option(
            min=0,
            help="The distance in mm that surface Dice and added path still count as agreement.",
        ),
    ] = 2,
    csv: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write the scores to this CSV file.")
    ] = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Compare two structure sets, or two folders of them, by overlap, volume and distance."""
    from agent.tools.scoring import Evaluation, means

    site = settings_if_any(config)
    evaluation = Evaluation(tolerance_mm, site.spellings if site else {})
    evaluation.gather(images or [])
    pairs = evaluation.pair(evaluation.gather([reference]), evaluation.gather([test]))
    rows = [row for pair in tracked(pairs, "Comparing") for row in evaluation.score(*pair)]
    for problem in evaluation.problems:
        complain(problem)
    if not rows:
        raise InputError(
            "The reference and the test have no structure in common on one frame of reference."
        )
    flat = [row.flat() for row in rows]
    if csv:
        write_csv(csv, list(flat[0]), [list(row.values()) for row in flat])
    if as_json:
        print_json(flat)
    else:
        shown = [*rows, *means(rows)] if len(pairs) > 1 else rows
        print_table(
            ("Patient", "Structure", *COLUMNS.values()),
            [
                (r.patient_id, r.structure, *(figure(getattr(r.scores, key)) for key in COLUMNS))
                for r in shown
            ],
        )
        for note in evaluation.notes:
            say(note)
    raise typer.Exit(1 if evaluation.problems else 0)
