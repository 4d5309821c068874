"""What the tests share: gateways, targets and clients."""
