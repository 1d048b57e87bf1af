"""The node: everything that knows DICOM, disks, networks or people."""

NAME = "contourd"
VERSION = "0.1.0"
NOTICE = "Research use only; not a medical device. A clinician must review every contour."
