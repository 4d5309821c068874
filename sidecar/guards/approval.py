"""Holding a call until an approver decides."""

from sidecar.pipeline.guard import Guard


class Approval(Guard):
    pass
