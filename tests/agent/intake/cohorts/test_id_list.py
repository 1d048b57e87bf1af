import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.intake.cohorts.id_list import read_list
from agent.intake.cohorts.mangled_ids import why_unknown
from pipelines.contract import InputError

IDS = ["0012345", "AB-778"]


def read(tmp_path, content, **options):
    path = tmp_path / "list.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_list(path, **options)


@pytest.mark.parametrize(
    ("content", "column"),
    [
        ("0012345\nAB-778", None),
        ("# Exported: 2025-08-11\n0012345\nAB-778", None),
        ("\ufeffMRN\r\n0012345\r\n\r\n AB-778\u00a0\r\n0012345\r\n#N/A\r\n", None),
        (";ID;\n;0012345;\n;AB-778;\n", None),
        ("Fallnummer\r0012345\rAB-778\r", "Fallnummer"),
        ('sep=;\nName;MRN;Dose\nDoe, J;="0012345";66,5\n;;\nRoe, M;"AB-778";70,0\n', "MRN"),
        ("Our cohort,,\n,,\nID,Pat.-Nr.,Born\n1,'0012345,1.2.1960\n2,AB-778,3.4.1950\n", "2"),
        ('1,"Doe, J",0012345,1960-02-01\n2,"Roe, M",AB-778,1950-04-03\n', "3"),
        ("Name\tPatientID\nMüller\t0012345\nŘíha\tAB-778\n".encode("utf-16"), "patient id"),
        ("Name;MRN\nMüller;0012345\nName;MRN\nRoé;AB-778\n".encode("cp1252"), "MRN"),
    ],
)
def test_a_list_reads_alike_however_it_was_saved(tmp_path, content, column):
    listed = read(tmp_path, content, column=column)
    assert listed.keyword == "PatientID"
    assert listed.values == IDS


@pytest.mark.parametrize(
    ("content", "column", "cause"),
    [
        ("MRN\n77001\n1.23E+09", None, "Line 3: '1.23E+09' is a long number that a spreadsheet"),
        ("MRN;Name\n1,23E+09;Doe", "MRN", "has rounded"),
        ("MRN\n77001\n1,23457E+11\n77002", None, "Line 3: '1,23457E+11'"),
        ("1,23457E+11\n1,23458E+11", None, "has rounded"),
        ("MRN\n77001.0", None, "taken for a number"),
        ("MRN,Name\n1,234,567,Doe", "MRN", "more cells than there are headings"),
        ("*", None, "wildcard"),
        ("MRN\n77001\n7700?", None, "wildcard"),
        ("77001\\77002", None, "backslash"),
        ('MRN\n"77001\n77002\n77003', None, "line break"),
        ("Accession\n" + "1" * 17, None, "up to 16"),
        ("MRN\nMü1".encode("cp1252"), None, "CSV UTF-8"),
        ("Pat.-Nr.;KIS-ID\n1;77001\n2;77002", None, "Line 1 has: 1 'Pat.-Nr.', 2 'KIS-ID'"),
        ("77001;88001\n77002;88002", None, "1 '77001', 2 '88001'"),
        ("MRN;MRN\n77001;88001", "MRN", "Several columns are headed"),
        ("MRN;Name\n77001;Doe", "Case", "No column is headed"),
        (b"PK\x03\x04", None, "workbook"),
        ("\n,,\n", None, "empty"),
        ("MRN\n", None, "lists 0"),
    ],
)
def test_what_is_mangled_or_unclear_gets_its_cause(tmp_path, content, column, cause):
    with pytest.raises(InputError) as error:
        read(tmp_path, content, column=column)
    assert cause in str(error.value)


@pytest.mark.parametrize(("count", "cause"), [(10_001, "lists 10001"), (50_001, "over 50000")])
def test_a_list_past_its_limit_is_refused(tmp_path, count, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, "\n".join(map(str, range(count))))


def test_empty_rows_do_not_count_towards_the_limit(tmp_path):
    assert read(tmp_path, "77001;\n" + ";\n" * 60_000).values == ["77001"]


def test_an_unknown_heading_is_kept_as_an_id_and_pointed_out(tmp_path):
    listed = read(tmp_path, "Fallnummer\n77001")
    assert listed.values == ["Fallnummer", "77001"]
    assert "--column" in listed.notes[1]


def test_by_says_what_a_list_without_a_heading_holds(tmp_path):
    assert read(tmp_path, "A1\nA2", by="AccessionNumber").keyword == "AccessionNumber"


def test_options_settle_what_is_unclear(tmp_path):
    both = "MRN,Accession No\n77001,A1\n102,A2"
    for options in ({"column": "accession no"}, {"column": "2"}):
        listed = read(tmp_path, both, **options)
        assert listed.keyword == "AccessionNumber"
        assert listed.values == ["A1", "A2"]
    assert "leading zeros" in " ".join(read(tmp_path, both, column="1").notes)
    assert read(tmp_path, both, column="MRN", digits=6).values == ["077001", "000102"]
    assert "leading zeros" in why_unknown("102")
    assert not why_unknown("000102")


@given(
    ids=st.lists(st.from_regex(r"[A-D]{0,2}[0-9]{4,9}", fullmatch=True), min_size=1, max_size=5),
    name=st.text(' ,;"äb', max_size=6),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_no_other_column_changes_the_ids(tmp_path_factory, ids, name, delimiter, encoding):
    rows = [("Name", "Patient ID"), *((name, each) for each in ids)]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    listed = read(
        tmp_path_factory.getbasetemp(), text.getvalue().encode(encoding), column="Patient ID"
    )
    assert listed.values == list(dict.fromkeys(ids))
