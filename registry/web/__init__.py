"""The HTTP API, the web page and the MCP server: requests in, `Registry` results out."""
