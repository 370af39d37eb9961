"""Keeps Alertmanager told of every open episode."""
