"""Listening, routing, and the life of a replica."""
