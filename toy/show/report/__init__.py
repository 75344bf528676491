"""The one-file report. Python gathers the data; the page's JavaScript runs the model."""
