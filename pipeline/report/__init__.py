"""report.html: one offline page that shows a run's results."""
