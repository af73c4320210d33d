"""The HTML report."""

from rbmkit.report.page import write_report

__all__ = ["write_report"]
