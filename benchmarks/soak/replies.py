"""Reading a reply, and noting in its call what it says."""

import json

RATE_LIMITED = -31429


async def messages(response):
    if response.content_type == "text/event-stream":
        async for line in response.content:
            if line.startswith(b"data:"):
                yield json.loads(line[5:])
    elif response.content_type == "application/json":
        yield json.loads(await response.read())
    elif not response.ok:
        yield {"error": {"code": response.status, "message": await response.text()}}


def note(call, reply, number):
    if error := reply.get("error"):
        call.outcome = "limited" if error["code"] == RATE_LIMITED else "failed"
        call.error, call.reason = error["message"], _reason(error.get("data"))
        if reply.get("id") not in (number, None):
            call.stray = reply
        return
    body = reply.get("result") or reply.get("params", {})
    if reply.get("id") == number and _is_held(body):
        call.outcome = "held"
        return
    echo = body.get("echo", {})
    addressee = (*map(echo.get, ("mark", "user", "sessionOwner")), reply.get("id", body.get("progressToken")))
    if addressee != (call.mark, call.user, call.user, number):
        call.stray = reply
        return
    call.echoes += 1
    call.last_echo = echo["at"]
    if "result" in reply:
        call.outcome = "answered"


def _reason(data):
    return data.get("reason") or data.get("error", {}).get("code", "") if isinstance(data, dict) else ""


def _is_held(result):
    if result.get("isError"):
        return '"approval_' in result["content"][0]["text"]
    return result.get("resultType") == "input_required"
