"""What decides access besides the configuration. It lives in the store, and outlives a reload."""

import asyncio

from sidecar.auth.approvals import Approvals
from sidecar.auth.blocks import Blocks
from sidecar.auth.encryption import Cipher
from sidecar.auth.issued_keys import IssuedKeys
from sidecar.auth.sign_ins import SignIns
from sidecar.auth.token_users import TokenUsers
from sidecar.store.interface import Store
from sidecar.store.records import Records


class Controls:
    """Create it before the records are started."""

    def __init__(self, records: Records, store: Store, cipher: Cipher) -> None:
        self.records = records
        self.store = store
        self.cipher = cipher
        self.changed = asyncio.Event()  # Set when a block comes or goes, and when a key or sign-in goes.
        self.block_changes = 0
        self.blocks = Blocks(records, store.now, self._on_block_change)
        self.keys = IssuedKeys(records, store.now, self.changed.set)
        self.token_users = TokenUsers(records, store)
        self.sign_ins = SignIns(records, store.now, cipher, self.changed.set)
        self.approvals = Approvals(records, store, cipher)

    def _on_block_change(self) -> None:
        self.block_changes += 1
        self.changed.set()
