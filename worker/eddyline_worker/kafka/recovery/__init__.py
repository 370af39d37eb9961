"""Reads stored state back from Kafka, checks it, and repairs it."""
