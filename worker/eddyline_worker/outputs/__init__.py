"""Encodes what Eddyline publishes: assignments, drift events and dead letters."""
