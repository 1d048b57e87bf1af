"""The codes of findings, so that a test need not depend on their wording."""


def codes_of(job):
    """Of a listed job, in order."""
    return [finding["code"] for finding in job["findings"]]


def concerns_of(findings):
    """Each finding's code, with the structures that it is about."""
    return [(finding.code, finding.structures) for finding in findings]
