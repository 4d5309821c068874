"""The pages for every user, and for approvers."""
