"""The gateway as the OAuth client of a server: finding its issuer, and getting and keeping its tokens."""
