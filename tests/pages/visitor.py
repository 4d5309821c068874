"""A user of the pages without a browser: it keeps cookies and submits forms."""

import re
from urllib.parse import urlencode

SIGN_IN = "/console/sign-in"


class Visitor:
    """`gateway` may be changed between requests, as a load balancer would."""

    def __init__(self, gateway, cookies=()):
        self.gateway = gateway
        self.cookies = dict(cookies)

    async def request(self, method, path, body=None, headers=None):
        cookie = {"Cookie": "; ".join(map("=".join, self.cookies.items()))} if self.cookies else {}
        reply = await self.gateway.request(method, path, body, key=None, headers=cookie | (headers or {}))
        for header in reply.headers.getall("Set-Cookie", ()):
            name, _, value = header.partition(";")[0].partition("=")
            self.cookies[name] = value
            if not value:
                del self.cookies[name]
        return reply

    async def get(self, path, headers=None):
        return await self.request("GET", path, headers=headers)

    async def token(self, page=SIGN_IN):
        return re.search(r'name="csrf" value="(\w+)"', (await self.get(page)).body.decode())[1]

    async def submit(self, path, headers=None, **fields):
        if "csrf" not in fields:
            fields["csrf"] = await self.token()
        return await self.request("POST", path, urlencode(fields).encode(), headers)

    async def sign_in(self, key):
        reply = await self.submit(SIGN_IN, key=key)
        assert reply.status == 303, reply.status
        return self

    async def is_signed_in(self):
        reply = await self.get("/console")
        assert reply.status in (200, 303), reply.status
        return reply.status == 200
