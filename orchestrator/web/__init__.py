"""The HTTP interfaces to `operations`: the API, the console and the metrics."""
