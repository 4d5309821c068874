"""The pages of `/admin`. They show what `Control` gives the API, and change things through it."""
