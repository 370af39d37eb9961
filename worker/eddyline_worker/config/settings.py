"""Every setting, declared once. Each field is a --flag, an EDDYLINE_* variable and a TOML key.

The settings for reading input are in `input_settings.py`.
"""

import math
import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from eddyline_worker.errors import UsageError

Scope = Literal["topic", "partition", "key"]

# What Kafka allows in a topic's name. The group is part of one.
KafkaName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}\Z")]
MetricsPort = Annotated[
    Annotated[int, Meta(ge=1, le=65535)] | None,
    Meta(description="serve /metrics, /healthz and /readyz on this port"),
]
MetricsHost = Annotated[str, Meta(description="the address that they are served on")]
POSITIONAL = {"positional": True}
# The worker's EDDYLINE_BROKERS must not send the demo's made-up rows to a real cluster.
FLAG_ONLY = {"flag_only": True}

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_HTTP_URL = re.compile(
    r"https?://([^\s/?#@\[\]]+@)?([\w-]{1,63}(\.[\w-]{1,63})*\.?|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w./~%-]*)?",
    re.ASCII,
)
_DURATION_PART = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw]) ?")


class LogSettings(Struct, frozen=True, kw_only=True):
    log_format: Annotated[Literal["text", "json"], Meta(description="how log lines are written")] = "text"
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Meta(description="the least level that is logged")
    ] = "info"


class Connection(Struct, frozen=True, kw_only=True):
    brokers: Annotated[str, Meta(min_length=1, description="Kafka bootstrap servers, as host:port,...")]
    kafka: Annotated[dict[str, str], Meta(description="a librdkafka property for every client")] = {}
    msk_iam_region: Annotated[
        str | None, Meta(description="log in to Amazon MSK with IAM, in this AWS region")
    ] = None
    oauth_token_file: Annotated[str | None, Meta(description="log in with the OAuth token in this file")] = (
        None
    )

    def __post_init__(self) -> None:
        if self.msk_iam_region and self.oauth_token_file:
            raise UsageError("give either --msk-iam-region or --oauth-token-file, not both")


class Group(Struct, frozen=True, kw_only=True):
    group: Annotated[KafkaName, Meta(description="the consumer group")] = "eddyline"


class OutputTopics(Struct, frozen=True, kw_only=True):
    assignments_topic: Annotated[KafkaName, Meta(description="gets a cluster per vector")] = (
        "cluster-assignments"
    )
    events_topic: Annotated[KafkaName, Meta(description="gets the drift events")] = "drift-events"
    dead_letters_topic: Annotated[KafkaName, Meta(description="gets rejected input")] = "dead-letters"

    @property
    def names(self) -> tuple[str, str, str]:
        return self.assignments_topic, self.events_topic, self.dead_letters_topic


class ModelShape(Struct, frozen=True, kw_only=True):
    """The settings that shape a model's state, and so are frozen per group and topic."""

    model_per: Annotated[Scope, Meta(description="what gets a model of its own")] = "topic"
    chunk_size: Annotated[int, Meta(ge=10, le=100_000, description="rows per drift test")] = 500
    reference_size: Annotated[int, Meta(ge=50, le=100_000, description="rows that define normal")] = 2000
    chunk_seconds: Annotated[
        Annotated[float, Meta(gt=0, le=1e9)] | None,
        Meta(description="also close a chunk after this much record time"),
    ] = None
    variant: Annotated[
        Literal["default", "paper"], Meta(description="paper runs both algorithms as published")
    ] = "default"
    parallel: Annotated[
        bool, Meta(description="every worker labels its own partitions, for the topic's one model")
    ] = False

    @property
    def splits_partitions(self) -> bool:
        """Whether each partition has an owner of its own. Otherwise one worker reads them all."""
        return self.parallel or self.model_per != "topic"


class ModelPolicy(Struct, frozen=True, kw_only=True):
    """The settings that may change from one run to the next."""

    false_event_rate: Annotated[
        float,
        Meta(gt=0, le=1000, description="false events to put up with per million rows or per day"),
    ] = 0.1
    adopt_after: Annotated[
        str,
        Meta(
            description="record time for which a change must hold to be the new normal: 90m, 12h, 7d or never"
        ),
    ] = "1d"
    reference_file: Annotated[
        str | None, Meta(description="training rows that new models take as their pinned reference")
    ] = None
    expire_seconds: Annotated[
        Annotated[float, Meta(gt=0, le=1e10)] | None,
        Meta(description="drop a key's model after this much record time without a record"),
    ] = None
    max_models: Annotated[int, Meta(ge=1, description="the most key models per partition")] = 5000

    def __post_init__(self) -> None:
        _ = self.adopt_after_seconds

    @property
    def adopt_after_seconds(self) -> float:
        text = self.adopt_after.strip().lower()
        if text == "never":
            return math.inf
        parts = _DURATION_PART.findall(text) if re.fullmatch(rf"(?:{_DURATION_PART.pattern})+", text) else []
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
        if not seconds:
            raise UsageError(
                f"--adopt-after cannot be {self.adopt_after!r}: give a time such as 90m or 7d, or never"
            )
        return seconds


class Service(Struct, frozen=True, kw_only=True):
    topic: Annotated[tuple[KafkaName, ...], Meta(min_length=1, description="a topic of vectors")]
    commit_interval: Annotated[
        float, Meta(ge=0.001, le=60, description="seconds between transactions when keeping up")
    ] = 0.1
    metrics_port: MetricsPort = None
    metrics_host: MetricsHost = "127.0.0.1"
    metrics_keys: Annotated[bool, Meta(description="name the keys that are drifting in the metrics")] = True
    max_memory_mb: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(description="stop before using this much memory; the container's or machine's if not given"),
    ] = None


class Replay(Struct, frozen=True, kw_only=True):
    file: Annotated[str, Meta(description="the rows; - is standard input", extra=POSITIONAL)]
    assignments: Annotated[str | None, Meta(description="write assignments here, as JSON Lines")] = None
    events: Annotated[str | None, Meta(description="write drift events here, as JSON Lines")] = None
    dead_letters: Annotated[str | None, Meta(description="list rejected rows here, as JSON Lines")] = None
    report: Annotated[str | None, Meta(description="write an HTML report here")] = None
    topic: Annotated[str | None, Meta(description="names the models; the file's name if not given")] = None


class Feed(Struct, frozen=True, kw_only=True):
    file: Annotated[str, Meta(description="the rows; - is standard input", extra=POSITIONAL)]
    topic: Annotated[KafkaName, Meta(description="the topic to publish to, created if missing")]
    partitions: Annotated[int, Meta(ge=1, description="how many partitions a new topic gets")] = 1
    rate: Annotated[Annotated[float, Meta(gt=0)] | None, Meta(description="the most rows per second")] = None


class Follow(Struct, frozen=True, kw_only=True):
    group: Annotated[KafkaName | None, Meta(description="show only this consumer group's events")] = None
    json: Annotated[bool, Meta(description="print each message as it is")] = False
    follow: Annotated[bool, Meta(description="wait for new events after the stored ones")] = True


class Notify(Struct, frozen=True, kw_only=True):
    alertmanager: Annotated[
        tuple[str, ...],
        Meta(min_length=1, description="the URL of Alertmanager, or of each member of its cluster"),
    ]
    group: Annotated[KafkaName | None, Meta(description="send only this consumer group's episodes")] = None
    runbook_url: Annotated[str | None, Meta(description="a page that each alert links to")] = None
    metrics_port: MetricsPort = None
    metrics_host: MetricsHost = "127.0.0.1"

    def __post_init__(self) -> None:
        # The value is not repeated, since it may hold a password.
        if not all(map(_HTTP_URL.fullmatch, self.alertmanager)):
            raise UsageError(
                "--alertmanager must look like http://HOST:9093 or https://USER:PASSWORD@HOST/PATH, "
                "with any punctuation in the password percent-escaped"
            )
        if self.runbook_url and not self.runbook_url.startswith(("http://", "https://")):
            raise UsageError("--runbook-url must start with http:// or https://")


class Explain(Struct, frozen=True, kw_only=True):
    event_id: Annotated[
        str, Meta(description="an event's id, from its alert or from `events`", extra=POSITIONAL)
    ]
    json: Annotated[bool, Meta(description="print JSON")] = False
    # A variable or a file that was meant for `replay` must not have its report overwritten.
    rows: Annotated[
        str | None, Meta(description="list the affected rows here, as JSON Lines", extra=FLAG_ONLY)
    ] = None
    report: Annotated[str | None, Meta(description="write the episode's HTML page here", extra=FLAG_ONLY)] = (
        None
    )

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._-]+/.+/\d+/\d+", self.event_id, re.DOTALL):
            raise UsageError(
                "EVENT_ID must look like GROUP/MODEL/EPOCH/NUMBER; `eddyline events` lists the ids"
            )


class Demo(Struct, frozen=True, kw_only=True):
    brokers: Annotated[
        str | None,
        Meta(description="only feed a never-ending drifting stream to these brokers", extra=FLAG_ONLY),
    ] = None
    kafka: Annotated[dict[str, str], Meta(description="a librdkafka property for those brokers")] = {}
    topic: Annotated[KafkaName, Meta(description="the topic to feed", extra=FLAG_ONLY)] = "features"


class Inspect(Struct, frozen=True, kw_only=True):
    model: Annotated[str | None, Meta(description="the model to show in full", extra=POSITIONAL)] = None
    topic: Annotated[tuple[KafkaName, ...], Meta(description="list only this topic's models")] = ()
    json: Annotated[bool, Meta(description="print JSON")] = False


class Steer(Struct, frozen=True, kw_only=True):
    model: Annotated[
        str,
        Meta(description="a model's name as inspect lists it, or a pattern with * ? []", extra=POSITIONAL),
    ]
    wait: Annotated[float, Meta(ge=0, description="seconds to wait for the worker's answer")] = 30
    yes: Annotated[bool, Meta(description="reset several models without asking", extra=FLAG_ONLY)] = False


class Recover(Struct, frozen=True, kw_only=True):
    action: Annotated[
        Literal["use-state-offsets", "use-group-offsets", "start-over"],
        Meta(description="what to do; the worker's message says which fits", extra=POSITIONAL),
    ]
    topic: Annotated[KafkaName, Meta(description="the input topic")]


def check_models(shape: ModelShape, policy: ModelPolicy) -> None:
    if shape.parallel and shape.model_per != "topic":
        raise UsageError(f"--model-per {shape.model_per} shares the partitions already; drop --parallel")
    if shape.parallel and shape.variant != "default":
        raise UsageError("--parallel works only with the default --variant")
    if policy.expire_seconds and shape.model_per != "key":
        raise UsageError("--expire-seconds needs --model-per key")
    if policy.reference_file and not Path(policy.reference_file).exists():
        raise UsageError(f"--reference-file {policy.reference_file} does not exist")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
