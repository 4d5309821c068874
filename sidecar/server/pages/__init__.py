"""What every page of the gateway is built on: routes, sessions, forms, cookies and rendering."""

from sidecar.server.pages.cookies import Cookie, read_cookie
from sidecar.server.pages.forms import read_form, read_query
from sidecar.server.pages.paging import Page
from sidecar.server.pages.rendering import FRONTEND, redirect, render
from sidecar.server.pages.routing import Pages, safe_next

__all__ = [
    "FRONTEND",
    "Cookie",
    "Page",
    "Pages",
    "read_cookie",
    "read_form",
    "read_query",
    "redirect",
    "render",
    "safe_next",
]
