"""What `report` makes of stored results: pages, plots, workbooks and gauges."""
