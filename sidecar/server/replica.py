"""One running gateway: its parts put together, started, reloaded and drained."""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from pydantic.alias_generators import to_camel

from sidecar.auth.controls import Controls
from sidecar.auth.encryption import Cipher
from sidecar.backends.interface import McpBackend
from sidecar.config import Config, ConfigError, UsersConfig
from sidecar.credentials.oauth.state import OAuthState
from sidecar.frontends.isolation.processes import UserProcesses
from sidecar.guards import Guards
from sidecar.health.tracker import HealthTracker
from sidecar.pipeline.catalog import Catalog
from sidecar.pipeline.guard import GuardServices
from sidecar.pipeline.load import Load
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.probes import Probes
from sidecar.pipeline.snapshot import Snapshot
from sidecar.pipeline.sse_calls import SseCalls
from sidecar.pipeline.target import Connections
from sidecar.server import draining, revocation, tls
from sidecar.server.connection import DownstreamTimeouts
from sidecar.server.connection_table import connections_within, descriptor_limit
from sidecar.server.downstream import HttpDownstream
from sidecar.server.enforcement import Enforcement
from sidecar.server.listener import HttpListener
from sidecar.server.routes import Routes
from sidecar.server.shedding import Shedding
from sidecar.store.interface import Clock, Store
from sidecar.store.memory import MemoryStore
from sidecar.store.pubsub import open_bus
from sidecar.store.records import Records, open_storage
from sidecar.store.redis.store import RedisStore
from sidecar.telemetry.access_log import AccessLog
from sidecar.telemetry.metrics import Metrics
from sidecar.telemetry.request_record import RequestRecord
from sidecar.telemetry.tracing import Tracing

log = logging.getLogger(__name__)

_METRICS_PORT_CONNECTIONS = 16


class Prepared(NamedTuple):
    """A configuration that is ready to serve. `needs_restart` has the keys that keep their old values."""

    snapshot: Snapshot
    tls: ssl.SSLContext | None
    needs_restart: list[str]


class Replica:
    """Create it inside a running event loop. With `secret_path`, it serves only `/mcp`, at that path."""

    def __init__(
        self,
        config: Config,
        *,
        timeouts: DownstreamTimeouts | None = None,
        clock: Clock | None = None,
        access_log: AccessLog | None = None,
        tracing: Tracing | None = None,
        functions: McpBackend | None = None,
        secret_path: str = "",
    ) -> None:
        self.address = config.listen
        self.metrics_address = config.metrics.listen
        self.metrics = Metrics()
        self.load = Load()
        self._functions = functions
        self._secret_path = secret_path
        self._stopping = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._store: Store = MemoryStore(clock)
        if config.redis:
            self._store = RedisStore(config.redis, clock, record_duration=self.metrics.store_duration.observe)
        self._health = HealthTracker(self._store, config.target_breaker, self._count_breaker_opening)
        self._bus = open_bus(config.redis)
        keys = config.record_keys
        self._records = Records(open_storage(config.redis, config.data_dir, clock), self._bus, keys)
        self._pipeline = Pipeline(
            self._store, self._records, self._bus, self._health, self.metrics, access_log, tracing
        )
        cipher = Cipher(keys)
        self.oauth = OAuthState(self._records, cipher, self._store.now)
        self.reencryption = self._records.reencryption(cipher)
        if cipher.has_old_keys:
            self._pipeline.loops.append(self.reencryption.reencrypt_forever)
        self._connections = Connections(oauth=self.oauth)
        self.user_processes = UserProcesses(self._pipeline)
        self._connections.isolated_backend = self.user_processes.backend
        self._connections.backends.budget = self._pipeline.budget
        self._catalog = Catalog(self._pipeline.attempt, self._pipeline.budget)
        controls = self._controls = Controls(self._records, self._store, cipher)
        if self.oauth.grants:
            self.oauth.grants.on_change.append(self._catalog.accounts_changed)
        sse_calls = SseCalls()
        self._guards = Guards(GuardServices(self._store, self.metrics, self._catalog, controls, sse_calls))
        self.enforcement = Enforcement(self._pipeline, self._catalog, controls, sse_calls)
        self._pipeline.on_close.append(self.enforcement.sse.close)

        timeouts = timeouts or DownstreamTimeouts()
        self._listener = HttpListener(self._serve, timeouts, self._stopping, self._log_unrouted)
        self._shedding = Shedding(self.load, self._listener.table, self.metrics)
        self._metrics_listener = HttpListener(self._serve_metrics_port, timeouts, self._stopping)
        self._metrics_listener.table.limit = _METRICS_PORT_CONNECTIONS
        self._metrics_port_shedding = Shedding(self.load, self._metrics_listener.table, self.metrics)
        self._routes = Routes(
            self._pipeline,
            self._catalog,
            controls,
            self._listener.table,
            self.user_processes,
            self.oauth,
            self.reencryption,
            self._stopping,
        )
        self._adopt(self._prepare(config, None, []))

    @property
    def port(self) -> int:
        return self.address.port

    async def start(self) -> None:
        """Raises OSError if an address cannot be used, and then holds nothing."""
        try:
            await asyncio.gather(self._store.start(), self._records.start())
            await self._health.sync()
            if self.metrics_address:
                self.metrics_address = await self._metrics_listener.open(self.metrics_address)
            self.address = await self._listener.open(self.address)
        except BaseException:
            await self.close()
            raise
        loops = [
            *self._pipeline.loops,
            self.enforcement.enforce_forever,
            self._controls.token_users.write_forever,
            self._health.sync_forever,
            self._routes.mcp_sse.streams.deliver_forever,
            self._connections.backends.sweep_forever,
            self._listener.enforce_timeouts_forever,
            self._metrics_listener.enforce_timeouts_forever,
            Probes(self._pipeline).probe_forever,
        ]
        if not self._secret_path:  # An embedded gateway has one caller, and its loop runs others' code too.
            loops.append(self._measure_load_forever)
        self._tasks = [asyncio.create_task(_supervise(loop)) for loop in loops]

    def reload(self, config: Config) -> list[str]:
        """Serve new requests by `config`. Returns the keys whose change needs a restart instead."""
        prepared = self.prepare(config)
        self.apply(prepared)
        return prepared.needs_restart

    def prepare(self, config: Config) -> Prepared:
        """The slow half of a reload. It changes nothing that is serving, so it can run in a thread."""
        running = self.snapshot.config
        if not running.encryption_key and _encrypts(config):
            raise ConfigError(["encryptionKey: is new, and what needs it can start only with a restart"])
        fixed = {name: getattr(running, name) for name in ("listen", "redis", "data_dir", "encryption_key")}
        if bool(config.tls) != bool(running.tls):
            fixed["tls"] = running.tls
        ignored = [to_camel(name) for name, value in fixed.items() if getattr(config, name) != value]
        if config.metrics.listen != running.metrics.listen:
            ignored.append("metrics.listen")
        fixed["metrics"] = config.metrics.model_copy(update={"listen": running.metrics.listen})
        fixed["users"] = _sharing_unchanged(config.users, running.users)
        return self._prepare(config.model_copy(update=fixed), self.snapshot, ignored)

    def prepare_users(self, config: Config) -> Prepared:
        """Like `prepare`, where only the users differ. It reads no file, so a missing one cannot stop it."""
        return Prepared(self.snapshot.with_users(config), self._listener.tls, [])

    def apply(self, prepared: Prepared) -> None:
        self._adopt(prepared)
        revocation.end_revoked_streams(self._pipeline)

    def fail_readiness(self) -> None:
        self._stopping.set()

    async def close(self, grace: float = 0.0) -> None:
        """Stop listening, give calls in flight `grace` seconds, then end them as broken replies."""
        self._stopping.set()
        await draining.drain(self._listener, self._pipeline.active, grace)
        await self._listener.close()
        await self._metrics_listener.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.snapshot.authenticator.close()
        for close in self._pipeline.on_close:
            await close()
        await self._catalog.close()
        await self._connections.close()
        await self._health.sync()
        await self._records.close()
        await self._bus.close()
        await self._store.close()

    def kill_commands(self) -> None:
        self._connections.backends.kill_commands()

    def _prepare(self, config: Config, previous: Snapshot | None, needs_restart: list[str]) -> Prepared:
        context = self._listener.tls
        if config.tls and "tls" not in needs_restart:
            context = tls.server_context(config.tls)
        snapshot = Snapshot(
            config, self._connections, self._controls, self._guards, self._functions, previous
        )
        return Prepared(snapshot, context, needs_restart)

    def _adopt(self, prepared: Prepared) -> None:
        snapshot = self.snapshot = self._pipeline.snapshot = prepared.snapshot
        self._pipeline.budget.capacity = snapshot.config.max_buffered_bytes
        self._listener.tls = prepared.tls
        self._listener.table.limit = _connection_limit(snapshot.config)
        routes, shedding, path = self._routes, self._shedding, self._secret_path
        self._router = routes.embedded(snapshot, shedding, path) if path else routes.main(snapshot, shedding)
        self._metrics_router = routes.metrics_port(snapshot, self._metrics_port_shedding)
        self._connections.backends.keep_only({each.backend_key: each.command for each in snapshot.combined})
        self._catalog.expire(snapshot.servers)
        self._health.breaker = snapshot.config.target_breaker
        for target in snapshot.targets.values():
            self.metrics.expect_target(target.kind, target.name)
        for name in snapshot.servers:
            self.metrics.expect_server(name)
        self.metrics.guards.expect(snapshot.config)
        for listener in self._pipeline.on_reload:
            listener(snapshot)

    async def _measure_load_forever(self) -> None:
        await self.load.measure_forever(self.metrics.loop_lag.observe)

    def _serve(self, downstream: HttpDownstream) -> Awaitable[None]:
        return self._router.serve(downstream)

    def _serve_metrics_port(self, downstream: HttpDownstream) -> Awaitable[None]:
        return self._metrics_router.serve(downstream)

    def _log_unrouted(self, record: RequestRecord) -> None:
        if self.snapshot.config.access_log:
            self._pipeline.log(record)

    def _count_breaker_opening(self, target_key: str) -> None:
        self.metrics.breaker_opened.add(*target_key.split(":", 1))


def _sharing_unchanged(users: UsersConfig, running: UsersConfig) -> UsersConfig:
    """`users`, with the running entry in place of each equal one.

    Those from start-up are frozen, so that a full garbage collection has only the changed ones to visit.
    """
    known = {user.name: user for user in running.inline}
    inline = tuple(old if (old := known.get(user.name)) == user else user for user in users.inline)
    return users.model_copy(update={"inline": inline})


def _encrypts(config: Config) -> bool:
    grants = (server.oauth.grant for server in config.mcp_servers.values() if server.oauth)
    actions = (rule.action for rule in config.rules)
    return bool(config.login) or "authorization_code" in grants or "approve" in actions


def _connection_limit(config: Config) -> int:
    descriptors = descriptor_limit()
    fitting = connections_within(descriptors)
    if config.max_connections and config.max_connections > fitting:
        text = "maxConnections is %d, but the limit of %d open files leaves room for %d. Raise ulimit -n"
        log.warning(text, config.max_connections, descriptors, fitting)
    return config.max_connections or fitting


async def _supervise(loop: Callable[[], Awaitable[None]]) -> None:
    """Run a background loop. A bug in it is logged, and the loop is started again."""
    while True:
        try:
            await loop()
        except Exception:
            log.exception("%s failed, and starts again in a second", loop.__name__)
            await asyncio.sleep(1)
