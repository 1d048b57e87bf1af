"""Between DICOM datasets and arrays with geometry."""

import warnings

from pydicom import config

# Real files break value rules harmlessly, and pydicom's warnings would quote patients' names.
config.settings.reading_validation_mode = config.IGNORE
config.settings.writing_validation_mode = config.IGNORE
warnings.filterwarnings("ignore", module=r"(py|high)dicom")
