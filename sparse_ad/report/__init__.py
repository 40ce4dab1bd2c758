"""A fit in plain words, and on one self-contained HTML page."""

from sparse_ad.estimators.verdict import Finding, findings
from sparse_ad.report.fit import write_report

__all__ = ["Finding", "findings", "write_report"]
