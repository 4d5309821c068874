"""Storage for the state that replicas share: counters, leases, health, short-lived values and records."""
