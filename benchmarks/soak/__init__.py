"""Three replicas under mixed traffic, while replicas, Redis and targets are killed and frozen.

Beside that traffic, calls are parked and approved, tokens are refreshed, and keys are made and blocked.
A replica of the last release takes a share of the traffic for the first half of the run.
Then the three endpoints of one more target are slowed, restarted and killed.

Run it with `make soak`. It reads /proc, so it needs Linux. The exit status is 1 when a check fails.
"""
