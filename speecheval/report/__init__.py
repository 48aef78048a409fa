"""The report on stored runs: tables, plots, a methods paragraph and a web page."""
