"""The HTML report: one offline file, rendered from `ReportData`."""
