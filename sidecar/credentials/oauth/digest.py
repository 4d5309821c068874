"""Ids that stand for values which are long or secret."""

import hashlib

from sidecar.protocol import jsonrpc


def digest(*parts: object) -> str:
    return hashlib.sha256(jsonrpc.dump(parts)).hexdigest()
