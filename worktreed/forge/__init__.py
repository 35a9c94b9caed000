"""Asks a forge, such as GitHub or GitLab, about pull requests, through the user's `gh` or `glab`.

Those programs hold the login. Nothing here reads or stores a token.
"""
