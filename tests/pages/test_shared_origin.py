"""What keeps other sites, and the targets that share the pages' origin, away from the pages."""

import pytest

from sidecar.protocol.headers import Headers, for_client
from sidecar.server.pages import safe_next
from tests.support.gateway import AGENT, ALICE, SERVER
from tests.support.visitor import SIGN_IN, Visitor


@pytest.mark.parametrize("path", [SIGN_IN, "/console/sign-out"], ids=["page", "failure"])
async def test_a_page_allows_no_other_origin_no_frame_and_no_cache(start_gateway, path):
    gateway = await start_gateway(allowedOrigins=["*"])
    headers = (await gateway.get(path, headers={"Origin": "https://app.example.com"})).headers
    assert headers["Content-Type"] == "text/html; charset=utf-8"
    assert not [name for name in headers if name.lower().startswith("access-control")]
    assert (headers["Cache-Control"], headers["Referrer-Policy"]) == ("no-store", "same-origin")
    policy = dict(each.split(" ", 1) for each in headers["Content-Security-Policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert policy["form-action"] == "'self'"
    assert policy["script-src"].startswith("'sha256-") and " " not in policy["script-src"]


async def test_a_page_checks_the_host(gateway):
    assert (await gateway.get(SIGN_IN, headers={"Host": "rebound.example.com"})).status == 421


async def test_a_form_needs_this_browsers_token_and_the_gateways_origin(gateway):
    visitor, other = Visitor([gateway]), Visitor([gateway])
    before_sign_in = await visitor.token()
    refused = [
        await visitor.post(SIGN_IN, key=ALICE, csrf=""),
        await visitor.post(SIGN_IN, key=ALICE, csrf="é"),
        await visitor.post(SIGN_IN, key=ALICE, csrf=await other.token()),
        await Visitor([gateway]).post(SIGN_IN, key=ALICE, csrf=before_sign_in),
        await visitor.post(SIGN_IN, {"Origin": "http://127.0.0.1:1"}, key=ALICE),
        await visitor.post(SIGN_IN, {"Origin": "null"}, key=ALICE),
        await visitor.post(SIGN_IN, {"Sec-Fetch-Site": "same-site"}, key=ALICE),
    ]
    assert (await visitor.post(SIGN_IN, {"Origin": gateway.url}, key=ALICE)).status == 303
    refused.append(await visitor.post("/console/sign-out", csrf=before_sign_in))
    assert {(reply.status, b"bad_form" in reply.body) for reply in refused} == {(403, True)}
    assert await visitor.is_signed_in()


@pytest.mark.parametrize(
    ("body", "status"), [(b"a" * 40_000, 413), (b"&" * 200, 400), (b"a=1&a=2", 400), (b"\xff=%ff", 403)]
)
async def test_a_bad_form_gets_the_failed_page(gateway, body, status):
    reply = await gateway.request("POST", SIGN_IN, body, key=None)
    assert reply.status == status and b'role="alert"' in reply.body


@pytest.mark.parametrize(
    "path",
    [
        "https://example.com/console",
        "//example.com",
        "/\\example.com",
        "/console/..//example.com",
        "/console/%2e%2E/mcp/search",
        "/console\r\nSet-Cookie: a=b",
        "/consoles",
        SERVER,
        "/console?" + "a" * 5000,
        None,
    ],
)
def test_sign_in_leads_only_to_the_gateways_own_pages(path):
    assert safe_next(path) == "/console"


async def test_sign_in_returns_to_the_page_with_its_query_under_the_prefix(start_gateway):
    visitor = Visitor([await start_gateway(publicUrl="http://example.com/tools")])
    for path in ("/tools/console?q=a%26b", "/console?q=a%26b"):
        assert (await visitor.open(path)).headers[
            "Location"
        ] == f"/tools{SIGN_IN}?next=%2Fconsole%3Fq%3Da%2526b"
    reply = await visitor.post(SIGN_IN, key=ALICE, next="/console?q=a%26b")
    assert reply.headers["Location"] == "/tools/console?q=a%26b"


@pytest.mark.parametrize("name", ["console", "connect", "oauth"])
async def test_a_server_named_like_a_page_keeps_its_path_under_the_prefix_mcp(start_gateway, target, name):
    servers = {name: {"url": f"{target.url}/mcp"}}
    gateway = await start_gateway(publicUrl="https://example.com/mcp", mcpServers=servers)
    assert [(await gateway.call(f"{prefix}/mcp/{name}")).status for prefix in ("", "/mcp")] == [200, 200]
    assert (await gateway.get(SIGN_IN)).status == 200
    if name != "console":
        assert (await gateway.get(f"/mcp{SIGN_IN}")).status == 200


@pytest.mark.parametrize(
    ("types", "is_sandboxed"),
    [
        (["application/json"], False),
        (["Text/Event-Stream; charset=utf-8"], False),
        (["text/plain; charset=utf-8"], False),
        (["image/png"], False),
        (["application/pdf"], False),
        (["application/problem+json"], False),
        (["text/xsl"], True),
        (["image/other+xml"], True),
        (["text/html"], True),
        (["application/xhtml+xml"], True),
        (["text/xml"], True),
        (["image/svg+xml"], True),
        (["unknown/unknown"], True),
        (["multipart/x-mixed-replace; boundary=a"], True),
        (["application/json;a=b, text/html"], True),
        (["application/json", "text/html"], True),
        ([], True),
    ],
)
def test_whatever_a_browser_could_run_is_sandboxed(types, is_sandboxed):
    reply = Headers([("Content-Type", each) for each in types])
    reply.extend({"Content-Security-Policy": "default-src *", "Connection": "Content-Security-Policy"})
    assert for_client(reply).getall("Content-Security-Policy", []) == ["sandbox"] * is_sandboxed


@pytest.mark.parametrize("status", [200, 404, 500])
@pytest.mark.parametrize("path", [SERVER, f"{SERVER}/page", f"{AGENT}/page"])
async def test_a_target_can_neither_run_a_script_nor_change_the_origin(gateway, target, path, status):
    headers = {"Content-Type": "text/html", "Set-Cookie": "sidecar-session=", "Clear-Site-Data": '"cookies"'}
    headers |= {"NEL": '{"report_to": "a", "max_age": 60, "success_fraction": 1}', "Report-To": "{}"}
    target.answers(b"<script></script>", status, headers)
    reply = await gateway.get(path)
    assert (reply.status, reply.headers["Content-Security-Policy"]) == (status, "sandbox")
    assert [name for name in headers if name in reply.headers] == ["Content-Type"]
