"""Reads the input topics and the command topics."""
