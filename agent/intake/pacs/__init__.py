"""Ask a PACS for series, by DIMSE or DICOMweb, and fetch the priors that a scan lacks."""
