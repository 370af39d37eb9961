"""The names of models and internal topics."""


def snapshot_topic(group: str, topic: str) -> str:
    return f"{group}.{topic}.snapshots"


def command_topic(group: str, topic: str) -> str:
    return f"{group}.{topic}.commands"


def sample_topic(group: str, topic: str) -> str:
    return f"{group}.{topic}.samples"


def version_topic(group: str, topic: str) -> str:
    return f"{group}.{topic}.versions"


def learned_topic(group: str, topic: str) -> str:
    return f"{group}.{topic}.learned"


def partition_model(topic: str, partition: int) -> str:
    return f"{topic}/partition/{partition}"


def key_model(topic: str, key: bytes) -> str:
    """Percent-escapes whatever is not plain text, so that no two keys share a name."""
    text = key.decode(errors="surrogateescape")
    return f"{topic}/key/" + "".join(c if c.isprintable() and c != "%" else _escape(c) for c in text)


def _escape(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode(errors="surrogateescape"))


def topic_of(model: str) -> str:
    return model.split("/")[0]
