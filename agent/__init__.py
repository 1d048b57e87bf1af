"""The node: everything that knows DICOM, disks, networks or people."""

import gc

NAME = "contourd"
VERSION = "0.3.0"
NOTICE = "Research use only; not a medical device. A clinician must review every contour."

# Imports and DICOM headers make objects by the million. At the usual 700, collecting never stops.
# It is set here, since each of the node's processes imports this before any library.
gc.set_threshold(50_000)
