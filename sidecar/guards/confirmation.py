"""Asking the caller's own user before a call runs."""

from sidecar.pipeline.guard import Guard


class Confirmation(Guard):
    pass
