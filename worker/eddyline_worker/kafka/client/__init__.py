"""Kafka clients, and the plain requests that are made with them."""
