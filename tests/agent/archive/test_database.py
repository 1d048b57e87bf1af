from sqlalchemy import select

from agent.archive.database import Mentions
from agent.archive.tables import Series
from tests.support.patients.scans import series


def test_a_word_is_found_in_any_case_and_is_never_a_pattern(any_site):
    first = series()[0]
    first.SeriesDescription = "Neck 50% dose"
    any_site.receive([first])
    with any_site.archive.reading() as db:
        found = [
            word
            for word in ("nECK", "n_ck", "50%", "5%", "head", "DOSE")
            if db.scalar(select(Series.uid).where(Mentions(Series.description, word)))
        ]
    assert found == ["nECK", "50%", "DOSE"]
