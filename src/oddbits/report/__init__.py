"""Self-contained HTML reports and plots of the results of scoring and of the analyses."""

from oddbits.report.page import Page, html, show, write
from oddbits.report.views import figures

__all__ = ["Page", "figures", "html", "show", "write"]
