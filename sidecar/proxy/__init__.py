"""The one line that every request walks: authorize, read, admit, forward, relay, settle."""
