"""What a compiled program costs: as data, as a few lines of text, as a page and as a trace."""

from npu.compiler.report.figures import Report, build_report, timeline_of
from npu.compiler.report.page import format_html
from npu.compiler.report.summary import format_summary
from npu.compiler.report.timeline import Timeline
from npu.compiler.report.trace import format_trace

__all__ = ["Report", "Timeline", "build_report", "format_html", "format_summary", "format_trace", "timeline_of"]
