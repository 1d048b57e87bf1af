"""STOW-RS as a destination, against a server that gives PS3.18's answers, and worse."""

import pytest
from pydicom import uid

from agent.config.web import Endpoint
from agent.delivery.web import WebChannel
from agent.dicom.files import read
from agent.dicom.write.header import item
from agent.dicomweb.outcomes import XML, model
from agent.dimse.scu import Fate
from tests.support.patients.scans import as_bytes, series
from tests.support.peers.ports import free_port
from tests.support.peers.web import TOKEN, configure, scripted

STORED = model(ReferencedSOPSequence=[model(ReferencedSOPInstanceUID="1.2")])
PAGE = (200, b"<html>Sign in</html>", {"Content-Type": "text/html"})


def failed(reason, sequence="FailedSOPSequence"):
    return model(**{sequence: [model(FailureReason=reason)]})


@pytest.fixture(scope="module")
def running_server():
    with scripted() as server:
        yield server


@pytest.fixture
def server(running_server):
    running_server.calls, running_server.answer = [], lambda _: (200, STORED)
    return running_server


@pytest.fixture
def send(server, tmp_path):
    (tmp_path / "token").write_text(TOKEN)

    def send(dataset=None):
        content = dataset if isinstance(dataset, bytes) else as_bytes(dataset or series()[0])
        with WebChannel(Endpoint(url=server.url, token_file=tmp_path / "token")).open([]) as out:
            return out(content)

    return send


@pytest.mark.parametrize(
    ("reply", "fate", "said"),
    [
        ((200, STORED), Fate.STORED, ""),
        ((200, b""), Fate.STORED, ""),
        ((200, b"<NativeDicomModel/>", {"Content-Type": XML}), Fate.STORED, ""),
        ((202, model(ReferencedSOPSequence=[model(WarningReason=0xB000)])), Fate.STORED, "0xB000"),
        ((409, failed(0x0111)), Fate.STORED, ""),
        ((409, failed(0xB00E)), Fate.STORED, ""),
        ((200, failed(0xA700)), Fate.LATER, "0xA700"),
        ((202, failed(0x0110, "OtherFailuresSequence")), Fate.LATER, "0x0110"),
        ((500, b"oops"), Fate.LATER, "HTTP 500"),
        ((202, b""), Fate.OBJECTED, "nothing as stored"),
        ((200, {"00081199": {"vr": "SQ"}}), Fate.OBJECTED, "nothing as stored"),
        ((200, ["no", "module"]), Fate.OBJECTED, "nothing as stored"),
        ((409, failed(0xC000)), Fate.OBJECTED, "0xC000"),
        ((409, failed(0xB007)), Fate.OBJECTED, "0xB007"),
        ((413, b""), Fate.OBJECTED, "HTTP 413"),
        ((403, failed(0x0124)), Fate.REFUSED, "0x0124"),
        ((409, failed(0x0122)), Fate.REFUSED, "0x0122"),
        ((409, failed(0xC122)), Fate.REFUSED, "transfer syntax"),
    ],
)
def test_an_object_is_sent_only_when_the_server_says_so(server, send, reply, fate, said):
    server.answer = lambda _: reply
    answer = send()
    assert answer.fate == fate
    assert said in (answer.message or "")


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((401, TOKEN.encode()), "Check `token_file`"),
        ((403, b""), "Check `token_file`"),
        ((404, b""), "DICOMweb root"),
        (PAGE, "a web page"),
        ((503, b""), "not available"),
        ((200, b"{", {"Content-Length": "9"}), "broke off"),
        ((307, b"", {"Location": "/web/studies"}), "over 3 times"),
        ((302, b"", {"Location": "/sign-in"}), "not followed"),
    ],
)
def test_a_fault_of_the_server_is_named_and_waited_out(server, send, reply, said):
    server.answer = lambda _: reply
    answer = send()
    assert answer.fate == Fate.LATER
    assert said in answer.message
    assert TOKEN not in answer.message


def test_nothing_goes_to_another_host_or_to_a_proxy(server, send, monkeypatch):
    with scripted(lambda _: (200, STORED)) as other:
        monkeypatch.setenv("ALL_PROXY", other.url)
        monkeypatch.setenv("NO_PROXY", "")
        server.answer = lambda _: (307, b"", {"Location": other.url})
        assert "not followed" in send().message
        moved = (308, b"", {"Location": "/new/studies"})
        server.answer = lambda call: (200, STORED) if "new" in call.path else moved
        assert send().fate == Fate.STORED
        assert other.calls == []
    assert server.calls[-1].headers["Authorization"] == f"Bearer {TOKEN}"
    assert server.calls[-1].dataset.Modality == "CT"


def test_implicit_vr_goes_out_as_explicit_with_the_same_values(server, send):
    image = series(SpecificCharacterSet="ISO_IR 192", PatientName="M_ller")[0]
    image.ROIContourSequence = [item(ReferencedROINumber=1)]  # as an empty ROI is written
    image.SmallestImagePixelValue = 0
    image.private_block(0x0009, "A vendor", create=True).add_new(1, "LO", "kept")
    image.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    content = as_bytes(image).replace(b"M_ller", b"M\xfcller")  # which is not UTF-8
    send(content)
    sent = server.calls[0].dataset
    assert sent.file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian
    assert sent.get_item("PatientName").value == b"M\xfcller"
    assert sent == read(content)


def test_a_contour_that_explicit_vr_cannot_hold_goes_out_as_it_is(server, send):
    drawing = series()[0]
    drawing.ROIContourSequence = [item(ContourSequence=[item(ContourData=["100.0001"] * 7500)])]
    drawing.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    send(drawing)
    assert as_bytes(drawing) in server.calls[0].body


def test_compressed_pixels_are_decoded_for_a_server_that_refuses_them(server, send):
    image = series()[0]
    pixels = image.PixelData
    image.compress(uid.RLELossless)
    server.answer = lambda _: (200, STORED) if server.calls[1:] else (409, failed(0xC122))
    assert send(image).fate == Fate.STORED
    assert server.calls[1].dataset.PixelData == pixels


def test_an_outage_leaves_a_result_in_the_outbox_and_not_begun(site, server):
    settings = '[dicomweb.cloud]\nurl = "{}"\ntoken_file = "token"\nsend = ["RTSTRUCT", "SR"]'
    configure(site, settings.format(f"http://127.0.0.1:{free_port()}"))
    site.take(series())
    site.deliver("cloud")
    assert "cannot be reached" in str(site.jobs()[0]["deliveries"])
    assert "sending" not in site.events()
    configure(site, settings.format(server.url))
    site.deliver("cloud")
    assert [call.dataset.Modality for call in server.calls] == ["RTSTRUCT", "SR"]
    assert server.calls[0].dataset == site.result()
    assert site.events().count("sent") == 2
