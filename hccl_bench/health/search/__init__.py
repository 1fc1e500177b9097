"""The search for bad hosts, links and devices."""
