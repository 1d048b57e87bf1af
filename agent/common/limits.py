"""The most that the node takes on. Each is well above what clinics send."""

MOST_SLICES = 5_000
MOST_FRAMES = 100_000  # in a series, over all its time points and echoes
MOST_VOXELS = 2**30
MOST_CONTOUR_POINTS = 20_000_000
MOST_STRUCTURES = 1_000
MOST_KEY_CHARACTERS = 256  # of a UID or patient ID, where DICOM allows 64
MOST_PDU_BYTES = 2**24
MOST_BYTES_IN_MEMORY = 2**24  # of an object that is being received
MOST_SILENT_CONNECTIONS = 128
MOST_ZIP_FILES = 100_000
MOST_ZIP_BYTES = 20 * 10**9  # once it is unpacked
FARTHEST_MM = 1e5
LONGEST_LABEL = 64
