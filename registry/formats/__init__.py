"""Bytes to values. Nothing here knows about runs or databases."""
