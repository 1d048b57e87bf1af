import pytest
from pydicom import uid
from pynetdicom.dimse_messages import C_STORE_RSP
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import create_file_meta, encode, encode_file_meta

from agent.dimse.encoding import file_start, store_reply

pytestmark = pytest.mark.parametrize("image", ["1.2.3", "1.2.34", "1." * 31 + "12", "../no UID"])


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.JPEGLosslessSV1])
def test_a_file_starts_as_pynetdicom_would_start_it(image, syntax):
    kind = uid.CTImageStorage
    meta = create_file_meta(sop_class_uid=kind, sop_instance_uid=image, transfer_syntax=syntax)
    assert file_start(kind, image, syntax) == bytes(128) + b"DICM" + encode_file_meta(meta)


@pytest.mark.parametrize(("status", "comment"), [(0, ""), (0xA700, "Full."), (0xC000, "é" * 64)])
def test_a_reply_is_what_pynetdicom_would_say(image, status, comment):
    reply, message = C_STORE(), C_STORE_RSP()
    reply.AffectedSOPClassUID, reply.AffectedSOPInstanceUID = uid.CTImageStorage, image
    reply.MessageIDBeingRespondedTo, reply.Status = 65_535, status
    reply.ErrorComment = comment or None
    message.primitive_to_message(reply)
    expected = encode(message.command_set, True, True)
    assert store_reply(uid.CTImageStorage, image, 65_535, status, comment) == expected
