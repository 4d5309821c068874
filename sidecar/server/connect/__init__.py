"""Connecting a user's account at a server, and disconnecting it."""
