"""`report` makes pages, plots, workbooks and gauges from stored results."""
