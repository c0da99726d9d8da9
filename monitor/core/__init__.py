"""Definitions that all layers share: enums, time, arrays, formatting and process utilities."""
