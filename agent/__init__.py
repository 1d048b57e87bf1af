"""The node: everything that knows DICOM, disks, networks or people."""

NAME = "contourd"
VERSION = "0.2.0"
NOTICE = "Research use only; not a medical device. A clinician must review every contour."
# Imports and DICOM headers make objects by the million. At the usual 700, collecting never stops.
GARBAGE_THRESHOLD = 50_000
