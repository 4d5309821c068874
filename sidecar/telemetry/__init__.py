"""Metrics, logs, traces and the record of calls."""
