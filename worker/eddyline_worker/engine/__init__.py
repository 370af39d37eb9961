"""A batch in, its effects out. Nothing here knows about Kafka or files."""
