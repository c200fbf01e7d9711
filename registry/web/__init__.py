"""The HTTP API and the web page: requests in, `Registry` results out."""
