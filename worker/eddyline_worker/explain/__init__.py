"""From an event's id to the records behind it, read from Kafka with the caller's own rights."""
