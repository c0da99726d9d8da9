"""The settings model of each kind of source, and `SOURCE_KINDS`, the registry of those kinds.

No setting holds a password: `password_variable` names the environment variable that does. The names of the fields are
stored, in the site settings and with each import.
"""

import operator
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

SECRET_PREFIX = "MONITOR_SECRET_"
MAX_HISTORY_DAYS = 20 * 366
_MAX_WILDCARDS = 4
# The settings that decide which readings a source's data gives. The others say where the data is, and how to fetch it.
NAMING_FIELDS = ("device", "pattern", "tags", "device_column", "signal_column")
READING_FIELDS = (
    *NAMING_FIELDS,
    *("timezone", "date_order", "decimal", "encoding", "placeholders", "good_quality"),
    *("time_column", "value_columns", "quality_column"),
)


def _validate_tag_pattern(pattern: str) -> str:
    literal_text = re.sub(r"\{(?:device|signal)\}", "", pattern)
    if pattern and (pattern.count("{signal}") != 1 or re.search("[{}]", literal_text)):
        raise ValueError("write {signal} once, {device} where the tag names it and * for the rest: *.{device}.{signal}")
    if pattern.count("{") + pattern.count("*") > _MAX_WILDCARDS:
        raise ValueError(f"use at most {_MAX_WILDCARDS} of {{device}}, {{signal}} and *")
    return pattern


def _validate_secret_variable(name: str) -> str:
    # Without the prefix, an admin could have any environment variable sent to a server of their choice.
    if name and not re.fullmatch(rf"{SECRET_PREFIX}[A-Z0-9_]+", name):
        raise ValueError(f"give the name of an environment variable, such as {SECRET_PREFIX}HISTORIAN")
    return name


def _reject_password_in_url(url: str) -> str:
    if re.search(r"://[^/]*:.*@|(?i:pwd|password|passwd|secret|token)\s*=", unquote(url)):
        raise ValueError("remove the password, and set password_variable to the environment variable that holds it")
    return url


def _split_commas(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


def _split_node_ids(value: Any) -> Any:
    """Split only at a comma that precedes another id. An id may contain commas, as in ns=3;s=DB1,REAL4."""
    if not isinstance(value, str):
        return value
    return [item.strip() for item in re.split(r",\s*(?=(?:nsu?|[isgb])=|$)", value) if item.strip()]


_StringList = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]
_PasswordFreeUrl = Annotated[str, AfterValidator(_reject_password_in_url)]


class SourceSettings(BaseModel):
    """Base of all source settings: the mapping of tags to devices and signals, and the zone of naive timestamps."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    device: str | None = Field(None, max_length=200, description="The device of all readings.")
    timezone: str | None = Field(
        None, title="Time zone", description="Of times without an offset. Default: the site's zone."
    )
    pattern: Annotated[str, AfterValidator(_validate_tag_pattern)] = Field(
        "", title="Tag pattern", description="Splits tags into devices and signals, such as *.{device}.{signal}"
    )
    tags: dict[str, tuple[str, str] | None] = Field(
        default_factory=dict,
        title="Table of tags",
        description="A device and a signal for single tags, or nothing to leave a tag out.",
    )

    if TYPE_CHECKING:  # each concrete model declares `kind`; a real field here would change the stored field order
        kind: str

    @property
    def location(self) -> str:
        """The URL or directory to pull from. A source with an empty location is never pulled."""
        return ""

    @property
    def secret_variable(self) -> str:
        """The environment variable whose value must be redacted from error messages, or an empty string."""
        return ""

    def get_reading_settings(self, site_timezone: str) -> dict[str, Any]:
        """Return the `READING_FIELDS` that are set, as JSON. A change of them replaces the source's imports."""
        values = self.model_dump(mode="json", include=set(READING_FIELDS))
        return {"timezone": site_timezone} | {name: value for name, value in values.items() if value}

    def with_reading_settings(self, values: Mapping[str, Any]) -> Self:
        """Return a copy whose `READING_FIELDS` are `values`, a result of `get_reading_settings`."""
        return self.model_validate(self.model_dump(exclude=set(READING_FIELDS)) | dict(values))

    def get_parser_options(self) -> dict[str, Any]:
        """Return the settings that control parsing, as keyword arguments of `FileOptions`."""
        return {"timezone": self.timezone} if self.timezone else {}

    def format_failure(self, detail: str) -> str:
        """Return the message for an unexpected exception, whose text is `detail`."""
        return detail


class FileSourceSettings(SourceSettings):
    """Files of one format: uploaded, passed to `monitor ingest`, posted, or found in a watched directory."""

    kind: Literal["files"] = "files"
    folder: str | None = Field(None, description="Its new and changed files are loaded at every run.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(None, description="For dates such as 01/02/2025.")
    decimal: Literal["point", "comma"] | None = Field(
        None, title="Decimal separator", description="For numbers such as 1,234."
    )
    encoding: str | None = Field(None, description="For other than UTF-8, UTF-16 and Western Windows text.")
    time_column: str | None = Field(None, description="The column of times.")
    device_column: str | None = Field(None, description="The column that names the device.")
    signal_column: str | None = Field(None, description="The column that names the signal.")
    good_quality: str | None = Field(None, description="The quality codes that mean good, such as 0,1")
    placeholders: str | None = Field(
        None, title="Invalid values", description="More numbers that mean no value, such as 9999,-99.9"
    )

    @property
    def location(self) -> str:
        return self.folder or ""

    def get_parser_options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"kind", "folder", "pattern", "tags"}, exclude_none=True)


class ServerSettings(SourceSettings):
    """Base of the sources that are read from a URL."""

    url: _PasswordFreeUrl
    password_variable: Annotated[str, AfterValidator(_validate_secret_variable)] = Field(
        "", description=f"In the environment, such as {SECRET_PREFIX}PLANT"
    )

    @property
    def location(self) -> str:
        return self.url

    @property
    def secret_variable(self) -> str:
        return self.password_variable

    def format_failure(self, detail: str) -> str:
        return f"Cannot read {self.url}: {detail.rstrip('.')}. Check the server, and the source's settings."


class HistorianSettings(ServerSettings):
    """Base of the servers that store history, and are queried from a watermark."""

    history_days: int = Field(400, ge=1, le=MAX_HISTORY_DAYS, description="How far back the first pull goes.")
    overlap_minutes: int = Field(60, ge=0, le=7 * 24 * 60, description="Read again at every pull, for late rows.")
    look_back_days: int = Field(8, ge=0, le=366, description="Read again once a day, for rows that are later still.")


class SqlSettings(HistorianSettings):
    """A table or view in any database that SQLAlchemy has a driver for."""

    kind: Literal["sql"] = "sql"
    url: _PasswordFreeUrl = Field(title="URL", description="Such as postgresql://reader@historian/plant")
    table: str = Field(min_length=1, description="A table or view, with its schema if needed: public.readings")
    time_column: str = Field(min_length=1, description="Timestamps, ISO 8601 text or Unix times.")
    device_column: str | None = Field(None, description="Default: the device is the table's name.")
    signal_column: str | None = Field(None, description="In a long table, the column of tags.")
    value_columns: _StringList = Field((), description="Default: all columns of numbers that are no key.")
    quality_column: str | None = Field(None, description="Default: a column with a name such as quality.")
    good_quality: _StringList = Field((), description="The quality codes that mean good. Default: those of OPC.")


class _LoginSettings(ServerSettings):
    """Base of the servers that take a user name and a client certificate."""

    user: str = Field("", description="Default: anonymous.")
    certificate: str = Field("", description="The file with this program's certificate.")
    private_key: str = Field("", description="The file with that certificate's key.")
    unencrypted_login: bool = Field(False, description="Allow the password on a connection that others can read.")

    def _validate_connection(self, schemes: tuple[str, ...], is_encrypted: bool, encryption_hint: str) -> None:
        """Check the URL and the credentials. `encryption_hint` tells the user how to enable encryption."""
        url = urlsplit(self.url)
        if url.scheme not in schemes or not url.hostname or url.username or url.port == 0:
            raise ValueError(f"url must have the form {' or '.join(f'{scheme}://host:port' for scheme in schemes)}")
        if bool(self.certificate) != bool(self.private_key):
            raise ValueError("set both certificate and private_key, or neither")
        if self.password_variable and not self.user:
            raise ValueError("password_variable requires user")
        if self.certificate and not is_encrypted:
            raise ValueError(f"certificate requires an encrypted connection; {encryption_hint}")
        if self.password_variable and not (is_encrypted or self.unencrypted_login):
            raise ValueError(f"the password would be sent unencrypted; {encryption_hint}, or set unencrypted_login")


class OpcUaSettings(HistorianSettings, _LoginSettings):
    """The history of an OPC UA server's variables."""

    kind: Literal["opcua"] = "opcua"
    url: _PasswordFreeUrl = Field(title="URL", description="Such as opc.tcp://historian:4840")
    nodes: Annotated[tuple[str, ...], BeforeValidator(_split_node_ids)] = Field(
        min_length=1, description="Variables, or objects with variables below: ns=2;s=Line1"
    )
    server_certificate: str = Field("", description="The file with the server's certificate. Turns encryption on.")
    policy: Literal["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"] = Field(
        "Basic256Sha256", description="Of an encrypted connection."
    )

    @model_validator(mode="after")
    def _validate_security(self) -> Self:
        self._validate_connection(("opc.tcp",), bool(self.server_certificate), "set server_certificate")
        if self.server_certificate and not self.certificate:
            raise ValueError("server_certificate requires certificate and private_key")
        return self


class MqttSettings(_LoginSettings):
    """Messages from an MQTT broker."""

    kind: Literal["mqtt"] = "mqtt"
    url: _PasswordFreeUrl = Field(title="URL", description="mqtt://broker:1883, or mqtts://broker:8883 with TLS.")
    topics: _StringList = Field(min_length=1, description="Such as plant/#")
    authority: str = Field("", description="The file with the certificate that signed the broker's, if it is private.")
    client_id: str = Field(
        default_factory=lambda: f"monitor{secrets.token_hex(8)}",
        min_length=1,
        title="Client id",
        description="The broker keeps messages under this name. Default: a random one.",
    )
    good_quality: _StringList = Field((), description="The quality codes that mean good. Default: those of OPC.")
    request_rebirth: bool = Field(True, description="Ask a Sparkplug node for its metrics' names if they are unknown.")

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.url).scheme == "mqtts"

    @model_validator(mode="after")
    def _validate_security(self) -> Self:
        self._validate_connection(("mqtt", "mqtts"), self.uses_tls, "use mqtts://")
        return self


@dataclass(frozen=True, kw_only=True)
class SourceKind:
    """Everything that is specific to one kind of source. Settings validation, the CLI, the form and the poller read it.

    Functions are referenced as "module:function" and imported on first use, so that loading the settings imports
    neither NumPy nor an optional driver.

    Attributes:
        name: The value of the settings model's `kind` field, and the name of the pip extra that installs the driver.
        title: The label on the Data page.
        settings_model: Validates the settings, and supplies the fields of the form and of `monitor sources settings`.
        basic_fields: The fields that the form shows first. The others are under "More settings".
        reader: A `monitor.sources.base.SourceReader`, which the default `puller` and `previewer` call.
        is_subscription: Whether the worker stays connected in a listener thread instead of pulling at each run.
        min_pull_interval: The minimum time from a successful pull to the next scheduled one.
        file_fields: Fields that hold the path of a file. Such a path must be absolute, and exist.
        directory_fields: Fields that hold the path of a directory, which is made absolute and must exist.
        puller: Stores the source's new readings. Only a kind that keeps its own state in the database, instead of a
            cursor, replaces `puller` and `previewer`; it then needs no `reader`.
        previewer: Returns a `SourcePreview`, and stores nothing.
    """

    name: str
    title: str
    settings_model: type[SourceSettings]
    basic_fields: tuple[str, ...]
    reader: str = ""
    is_subscription: bool = False
    min_pull_interval: timedelta | None = None
    file_fields: tuple[str, ...] = ()
    directory_fields: tuple[str, ...] = ()
    puller: str = "monitor.ingest.pull:pull_from_reader"
    previewer: str = "monitor.ingest.preview:preview_from_reader"

    @property
    def path_fields(self) -> tuple[str, ...]:
        return self.directory_fields + self.file_fields


# New readings also trigger a run of the job, so without this limit a historian would be queried almost continuously.
_HISTORIAN_PULL_INTERVAL = timedelta(minutes=1)

# Uploads, HTTP posts, `monitor ingest` and `monitor watch` create and use sources of this kind.
FILE_SOURCE_KIND = SourceKind(
    name="files",
    title="Folder or files",
    settings_model=FileSourceSettings,
    basic_fields=("folder", "timezone", "date_order"),
    directory_fields=("folder",),
    puller="monitor.ingest.directory:pull_directory",
    previewer="monitor.ingest.directory:preview_directory",
)

SOURCE_KINDS = {
    kind.name: kind
    for kind in (
        FILE_SOURCE_KIND,
        SourceKind(
            name="sql",
            title="SQL database",
            settings_model=SqlSettings,
            basic_fields=("url", "password_variable", "table", "time_column", "signal_column", "device_column"),
            reader="monitor.sources.sql:read_batches",
            min_pull_interval=_HISTORIAN_PULL_INTERVAL,
        ),
        SourceKind(
            name="opcua",
            title="OPC UA history",
            settings_model=OpcUaSettings,
            basic_fields=(
                "url",
                "nodes",
                "user",
                "password_variable",
                "server_certificate",
                "certificate",
                "private_key",
            ),
            reader="monitor.sources.opcua.reader:read_batches",
            min_pull_interval=_HISTORIAN_PULL_INTERVAL,
            file_fields=("certificate", "private_key", "server_certificate"),
        ),
        SourceKind(
            name="mqtt",
            title="MQTT broker",
            settings_model=MqttSettings,
            basic_fields=("url", "topics", "user", "password_variable", "authority"),
            reader="monitor.sources.mqtt.reader:read_batches",
            is_subscription=True,
            file_fields=("certificate", "private_key", "authority"),
        ),
    )
}

# The annotation of a Pydantic field that holds a source: the union of all registered models, selected by `kind`.
if TYPE_CHECKING:
    AnySourceSettings = SourceSettings
else:
    AnySourceSettings = Annotated[
        reduce(operator.or_, (kind.settings_model for kind in SOURCE_KINDS.values())), Field(discriminator="kind")
    ]
