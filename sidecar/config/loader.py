"""Loads a validated `Config` from a file, variables and flags."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from sidecar.config import overrides
from sidecar.config.callers import UsersFile
from sidecar.config.client_files import ClientFile, is_client_file
from sidecar.config.client_values import ClientValues
from sidecar.config.document import block_at, odd_space, parse
from sidecar.config.normalize import normalize
from sidecar.config.report import ConfigError, KeyPath, Report, dotted
from sidecar.config.resolver import Resolver, unreadable
from sidecar.config.schema import Config
from sidecar.config.section import Section
from sidecar.config.shapes import blocks, keys_of
from sidecar.config.targets import ServerConfig
from sidecar.config.traefik import unwrap
from sidecar.config.validate_users import USERS_FILE, validate_users
from sidecar.config.values import split_commas
from sidecar.config.warnings import add_warnings
from sidecar.protocol import tool_pins

_Section = TypeVar("_Section", bound=Section)
_ROOT = keys_of(Config)
_CONFIG_VARIABLE = "SIDECAR_CONFIG"


@dataclass(frozen=True)
class Loaded:
    config: Config
    warnings: tuple[str, ...]
    files: tuple[Path, ...]
    """Every file that was read, with symbolic links unresolved."""


def load(
    path: Path | None = None,
    flags: Mapping[str, object] | None = None,
    *,
    secrets: bool = True,
    pins: bool = True,
) -> Loaded:
    """Load `path`, or else the file in SIDECAR_CONFIG, and apply `.env`, the environment and `flags`.

    `flags` has top-level keys, in snake case or camel case. A value of None means not given.
    Without `secrets`, none is read, so the result can be checked but not served.
    Without `pins`, pin files are not read, so that `sidecar check` can write them.
    Raises ConfigError, or the OSError if a file could not be read for lack of descriptors or memory.
    """
    loader = _Loader(Resolver(reads_secrets=secrets), reads_pins=pins)
    dotenv, environment = loader.dotenv(), overrides.environment()
    loader.resolver.variables = dotenv | environment
    named = path or environment.get(_CONFIG_VARIABLE) or dotenv.get(_CONFIG_VARIABLE)
    document = loader.config_file(loader.resolver.locate(str(named))) if named else {}
    for layer in (dotenv, environment):
        document = overrides.with_variables(_ROOT, document, layer, loader.report)
    document = overrides.with_flags(_ROOT, document, flags or {}, loader.report)
    is_well_formed = not loader.report.problems
    try:
        return loader.finish(document)
    except ConfigError as error:
        if secrets and is_well_formed:
            with suppress(ConfigError):
                lenient = _Loader(replace(loader.resolver, skips_missing=True), reads_pins=False)
                error.users = lenient.finish(document).config.users
        raise


def from_mapping(data: Mapping[str, Any], base_dir: Path | None = None) -> Loaded:
    """Check `data` as if it were a file in `base_dir`. Neither `.env` nor SIDECAR_* variables apply."""
    loader = _Loader(Resolver((base_dir or Path()).absolute()))
    try:
        document = loader.unwrapped(data)
    except ValueError as error:
        raise ConfigError([f"config: {error}"]) from None
    return loader.finish(document)


class _Loader:
    """The state of one load. It continues after a problem where it can, so that all are reported together."""

    def __init__(self, resolver: Resolver, *, reads_pins: bool = True) -> None:
        self._reads_pins = reads_pins
        self.resolver = resolver
        self.report = Report()

    def dotenv(self) -> dict[str, str]:
        path = self.resolver.locate(".env")
        if not path.is_file():
            return {}
        self.resolver.files.append(path)
        try:
            return overrides.dotenv(path)
        except (OSError, UnicodeError) as error:
            if isinstance(error, OSError) and unreadable(path, error) is error:
                raise
            self.report.problem((".env",), "cannot be read; check its permissions, and save it as UTF-8")
            return {}

    def config_file(self, path: Path) -> Any:
        self.resolver.base_dir = path.parent
        try:
            document = self._read(path, ("config",))
            if is_client_file(path, document):
                file = ClientFile(document, (), self.report)
                document = {"mcpServers": {name: server for name, _, server in file.servers()}}
                file.warn(path)
            return self.unwrapped(document)
        except ValueError as error:
            self.report.problem(("config",), str(error))
            raise ConfigError(self.report.all_problems(), self.resolver.files) from None

    def unwrapped(self, document: Any) -> Any:
        if not isinstance(document, Mapping):
            raise ValueError("must be a block of keys and values, such as mcpServers: and users:")
        return normalize(_ROOT, unwrap(document, self.report), (), self.report)

    def finish(self, document: Any) -> Loaded:
        config = self._validate(Config, document, ())
        imported = self._imported_servers(document)
        for name in block_at(document, "toolsets"):
            if name in block_at(document, "mcpServers") or name in imported:
                self.report.problem(
                    ("toolsets", name), f"is a server's name, so /mcp/{name} is taken; rename it"
                )
        users_path = block_at(document, "users").get("file")
        has_every_user = self.resolver.reads_secrets or not users_path
        users_document = self._users_document(users_path if has_every_user else None)
        users_file = self._validate(UsersFile, users_document, USERS_FILE)
        validate_users(document, users_document, self.resolver, self.report)
        if config and self._reads_pins:
            self._check_pins(config.mcp_servers | imported)
        if config is None or users_file is None or self.report.problems:
            raise ConfigError(self.report.all_problems(), self.resolver.files)
        by_name = {user.name: user for user in (*config.users.inline, *users_file.users)}
        users = config.users.model_copy(update={"inline": tuple(by_name.values())})
        config = config.model_copy(update={"users": users, "mcp_servers": config.mcp_servers | imported})
        add_warnings(config, document, self.report, has_every_user=has_every_user)
        return Loaded(config, self.report.all_warnings(), tuple(self.resolver.files))

    def _validate(self, section: type[_Section], value: Any, path: KeyPath) -> _Section | None:
        for keys, block, block_path in blocks(keys_of(section), value, path):
            for key, message in keys.section.conflicts(block):
                self.report.problem((*block_path, key), message)
        try:
            return section.model_validate(value, context=self.resolver)
        except ValidationError as error:
            self.report.invalid(path, error)
            return None

    def _check_pins(self, servers: Mapping[str, ServerConfig]) -> None:
        for name, server in servers.items():
            if server.pin and not self.resolver.skips(server.pin):
                try:
                    tool_pins.parse(self.resolver.read_text(server.pin), server.pin)
                except ValueError as error:
                    advice = "" if server.pin.exists() else f"; `sidecar check {name} --update-pin` writes it"
                    self.report.problem(("mcpServers", name, "pin"), f"{error}{advice}")

    def _imported_servers(self, document: Any) -> dict[str, ServerConfig]:
        """The servers of the files in `mcpServersFrom`."""
        places: dict[str, KeyPath] = {name: ("mcpServers", name) for name in block_at(document, "mcpServers")}
        servers = {}
        listed = split_commas(block_at(document).get("mcpServersFrom"))
        for index, raw in enumerate(listed if isinstance(listed, list) else ()):
            for name, path, block in self._client_servers(raw, ("mcpServersFrom", index)):
                if places.setdefault(name, path) != path:
                    self.report.problem(
                        path, f"has the same name as {dotted(places[name])}; rename or remove one"
                    )
                block = normalize(keys_of(ServerConfig), block, path, self.report)
                if server := self._validate(ServerConfig, block, path):
                    servers[name] = server
        return servers

    def _client_servers(self, raw: Any, path: KeyPath) -> Iterator[tuple[str, KeyPath, Any]]:
        if not isinstance(raw, str) or not raw.isprintable():
            return  # Reported with the key's other problems.
        location = self.resolver.locate(raw)
        try:
            document = self._read(location, path, only_json=True)
            if not isinstance(document, dict):
                raise ValueError(f'{location} must have the form {{"mcpServers": {{...}}}}')
        except ValueError as error:
            self.report.problem(path, str(error))
            return
        file = ClientFile(document, path, self.report)
        values = ClientValues(location, self.resolver, self.report)
        for name, place, block in file.servers():
            place = (*path, *place)
            yield name, place, values.server(block, place) if isinstance(block, dict) else block
        file.warn(location)

    def _users_document(self, raw: Any) -> Any:
        try:
            if isinstance(raw, str):
                document = self._read(self.resolver.locate(raw), USERS_FILE)
                if not isinstance(document, dict):
                    raise ValueError('must name a file of the form {"users": [...]}')
                return normalize(keys_of(UsersFile), document, USERS_FILE, self.report)
        except ValueError as error:
            self.report.problem(USERS_FILE, str(error))
        return {"users": []}

    def _read(self, path: Path, key: KeyPath, *, only_json: bool = False) -> Any:
        text = self.resolver.read_text(path)
        suspect = odd_space(text)
        try:
            document = parse(text, only_json=only_json)
        except ValueError as error:
            raise ValueError(f"{path}: {suspect or error}") from None
        if suspect:
            self.report.suspects.append(f"{dotted(key)}: {path}: {suspect}")
        # A reload that catches a file half written must not take it for "no targets, no users".
        only_keys = isinstance(document, dict) and all(value is None for value in document.values())
        if document is None or (only_keys and "}" not in text):
            raise ValueError(f"{path} is empty or half written")
        return document
