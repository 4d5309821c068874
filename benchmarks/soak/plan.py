"""Who calls what, under which limits. Every limit lies below the demand on it, so that it binds."""

CALLS_PER_SECOND = 100
# Sharing is promised to resume this soon after Redis answers again.
RECOVERY_SECONDS = 5

GROUP_OF = {"u1": "open", "u2": "open", "u3": "open", "u4": "fast", "u5": "fast", "u6": "slow", "u7": "slow"}
POOL_USER = "pool-user"  # Has no limits, and calls the server that has three endpoints.
PATHS = {"plain": "/mcp/plain", "stateful": "/mcp/stateful", "agent": "/a2a/agent"}

# The users of the workloads, who have no limits.
ADMIN, APPROVER = "admin", "approver"
ASKED_USERS = ("asked1", "asked2")
HELD_USERS = ("held1", "held2")
ACCOUNT_USERS = tuple(f"account{number}" for number in range(1, 6))
SIGNED_IN_USERS = ("person1", "person2")
# One more process is these servers: one asks questions, one wants each user's token, and one has a rule.
WORKLOAD_TARGET = "workloads"
WORKLOAD_SERVERS = ("asking", "private", "guarded")

PUBLIC_URL = "http://127.0.0.1:1"  # Never requested: callers put a replica's URL in its place.
CLIENT_ID = "gateway"
TOKEN_SECONDS = 3

# By the attribute of a call that names the scope, and its value. Refusals are told apart by the number.
LIMITS = {
    ("user", "u1"): {"requestsPerSecond": 9},
    ("user", "u2"): {"requestsPerMinute": 500},
    ("user", "u3"): {"maxConcurrent": 3},
    ("group", "fast"): {"requestsPerSecond": 22, "maxConcurrent": 10},
    ("group", "slow"): {"requestsPerMinute": 1200},
    ("target", "plain"): {"requestsPerSecond": 32},
    ("target", "stateful"): {"maxConcurrent": 12},
    ("target", "agent"): {"requestsPerMinute": 600},
}


def key_of(user):
    return f"soak-key-of-{user}"


def released_config(redis_url, target_urls):
    """Only the keys that the last release knows."""

    def limits(kind, name):
        return {"limits": LIMITS.get((kind, name), {})}

    def target(name):
        return {"url": f"{target_urls[name]}/rpc", "forwardIdentity": True} | limits("target", name)

    users = [
        {"name": user, "group": group, "apiKey": key_of(user)} | limits("user", user)
        for user, group in GROUP_OF.items()
    ]
    return {
        "mcpServers": {name: target(name) for name in ("plain", "stateful")},
        "agents": {"agent": target("agent")},
        "groups": {group: limits("group", group) for group in GROUP_OF.values()},
        "users": {"inline": users},
        # Long enough that a busy machine is no Redis fault.
        "redis": {"url": redis_url, "timeout": "1s"},
        # Short enough that a freeze trips the watchdog, and that a breaker closes in the calm that follows.
        "requestTimeout": "3s",
        "targetBreaker": {"openDuration": "1s", "maxOpenDuration": "2s"},
    }


def gateway_config(redis_url, target_urls, endpoint_urls, issuer_url):
    def user(name, group="people"):
        return {"name": name, "group": group, "apiKey": key_of(name)}

    config = released_config(redis_url, target_urls)
    client = {"issuer": issuer_url, "clientId": CLIENT_ID}
    servers = {
        name: {"url": f"{target_urls[WORKLOAD_TARGET]}/{name}", "forwardIdentity": True}
        for name in WORKLOAD_SERVERS
    }
    servers["private"]["oauth"] = client
    config["mcpServers"] |= servers | {"pool": {"urls": endpoint_urls}}
    config["groups"] |= {"people": {}, "approvers": {}}
    config["users"]["inline"] += [
        *map(user, (POOL_USER, *ASKED_USERS, *HELD_USERS, *ACCOUNT_USERS)),
        user(APPROVER, "approvers"),
        user(ADMIN) | {"admin": "write"},
    ]
    return config | {
        "publicUrl": PUBLIC_URL,
        "encryptionKey": "the key that encrypts a soak's records",
        "login": client,
        "rules": [{"tools": ["guarded/deploy"], "action": "approve", "approvers": ["approvers"]}],
        # The calls that lose a race leave a new request, which must expire before a user has too many.
        "approvals": {"wait": "1s", "expiresIn": "1m"},
    }
