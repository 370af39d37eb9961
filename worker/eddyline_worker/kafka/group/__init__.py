"""Membership of the consumer group, and the shards that come with it."""
