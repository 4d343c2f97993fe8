"""What a compiled program costs: as data, as a few lines of text, and as a page."""

from npu.compiler.report.figures import Report, build_report
from npu.compiler.report.page import format_html
from npu.compiler.report.summary import format_summary

__all__ = ["Report", "build_report", "format_html", "format_summary"]
