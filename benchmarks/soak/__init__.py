"""Three replicas under mixed traffic, while replicas, Redis and targets are killed and frozen.

Run it with `make soak`. It reads /proc, so it needs Linux. The exit status is 1 when a check fails.
"""
