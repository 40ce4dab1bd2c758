"""A fit in plain words, and on one self-contained HTML page."""

from sparse_ad.report.fit import write_report
from sparse_ad.report.words import Finding, findings

__all__ = ["Finding", "findings", "write_report"]
