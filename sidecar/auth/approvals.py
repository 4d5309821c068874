"""Requests for approval, which the fleet shares."""

from sidecar.auth.encryption import Cipher
from sidecar.store.interface import Store
from sidecar.store.records import Records


class Approvals:
    def __init__(self, records: Records, store: Store, cipher: Cipher) -> None:
        self._records = records
