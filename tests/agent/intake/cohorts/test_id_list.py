import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.intake.cohorts.id_list import read_list, why_unknown
from pipelines.contract import InputError

IDS = ["0012345", "AB-778"]


def read(tmp_path, content, **options):
    path = tmp_path / "list.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_list(path, **options)


@pytest.mark.parametrize(
    "content",
    [
        "0012345\nAB-778",
        "# Exported: 2025-08-11\n0012345\nAB-778",
        "\ufeffMRN\r\n0012345\r\n\r\n AB-778\u00a0\r\n0012345\r\n#N/A\r\n",
        "Fallnummer\r0012345\rAB-778\r",
        'sep=;\nNo;Name;Patient ID;Dose\n1;Doe, J;="0012345";66,5\n;;;\n2;Roe, M;"AB-778";70,0\n',
        "Our cohort,,\n,,\nID,Pat.-Nr.,Born\n1,'0012345,1.2.1960\n2,AB-778,3.4.1950\n",
        '1,"Doe, J",0012345,1960-02-01\n2,"Roe, M",AB-778,1950-04-03\n',
        "Name\tPatientID\nMüller\t0012345\nŘíha\tAB-778\n".encode("utf-16"),
        "Name;PatientID\nMüller;0012345\nName;PatientID\nRoé;AB-778\n".encode("cp1252"),
    ],
)
def test_a_list_reads_alike_however_it_was_saved(tmp_path, content):
    listed = read(tmp_path, content)
    assert listed.keyword == "PatientID"
    assert listed.values == IDS


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("MRN\n77001\n1.23E+09", "Line 3: '1.23E+09' is a long number that a spreadsheet"),
        ("MRN;Name\n1,23E+09;Doe", "has rounded"),
        ("MRN\n77001\n1,23457E+11\n77002", "Line 3: '1,23457E+11'"),
        ("MRN\n77001.0", "taken for a number"),
        ("MRN,Name\n1,234,567,Doe", "more cells than there are headings"),
        ("*", "wildcard"),
        ("MRN\n77001\n7700?", "wildcard"),
        ("77001\\77002", "backslash"),
        ('MRN\n"77001\n77002\n77003', "line break"),
        ("Accession\n" + "1" * 17, "up to 16"),
        ("MRN\nMü1".encode("cp1252"), "CSV UTF-8"),
        ("MRN,Accession No\n77001,A1", "Give --column"),
        ("77001;88001\n77002;88002", "1 '77001', 2 '88001'"),
        (b"PK\x03\x04", "workbook"),
        ("\n,,\n", "empty"),
        ("MRN\n", "lists 0"),
    ],
)
def test_what_is_mangled_or_unclear_gets_its_cause(tmp_path, content, said):
    with pytest.raises(InputError) as error:
        read(tmp_path, content)
    assert said in str(error.value)


def test_options_settle_what_is_unclear(tmp_path):
    both = "MRN,Accession No\n77001,A1\n102,A2"
    for options in ({"column": "accession no"}, {"column": "2"}, {"by": "AccessionNumber"}):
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
    listed = read(tmp_path_factory.getbasetemp(), text.getvalue().encode(encoding))
    assert listed.values == list(dict.fromkeys(ids))
