import json
import sqlite3
from contextlib import closing

from agent.archive.startup_checks import INDEX
from agent.reports.agreement.commissioning_files import FILES
from tests.support.commissioning import newest_report, words_in

METHOD = {"from_archive": True, "models": [], "versions": {"contourd": "1"}, "settings": {}}
SCORE = {"structure": "Brainstem", "model": "m 1", "ruling": "edited", "holds": [], "dice": 0.75}
SCORE |= {"surface_dice": 0.9, "hd95_mm": 3, "added_path_mm": 40, "dose_difference_gy": 1.5}


def test_an_earlier_releases_report_opens_with_its_jobs_and_tells_of_its_gaps(
    any_site, release_0016
):
    figures = json.dumps({"scores": [SCORE], "omission": None, "began_as_ours": False})
    with closing(sqlite3.connect(release_0016.folder / "data" / INDEX)) as db, db:
        key, image = db.execute(
            "SELECT patient_key, instances.id FROM jobs JOIN instances USING (series_uid) "
            "WHERE jobs.id = 1"
        ).fetchone()
        db.execute("INSERT INTO commissionings VALUES (1, 0, 'user a', ?)", [json.dumps(METHOD)])
        db.execute("INSERT INTO report_cases VALUES (1, 1, ?, 'P02.1', ?)", [key, figures])
        db.execute(
            "INSERT INTO report_pictures VALUES (1, 1, ?, 'Brainstem', 'm 1', 'AA')", [image]
        )
    report = newest_report(release_0016.open(any_site))
    words = words_in(FILES["commissioning.html"](report, True).decode())
    assert "Amended. Erasure has taken 1 of its 2 cases out of this report: P01." in words
    assert "(job 1) · Dice 0.75" in words
    assert b",1.5,1.5,1.5," in FILES["commissioning.csv"](report, True)
