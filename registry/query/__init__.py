"""One read-only function a question. Each takes an open session and gives typed results."""
