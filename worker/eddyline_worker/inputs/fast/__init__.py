"""Readers that take the usual messages a column at a time.

Each says what it supports and passes over all else, which `fields/reference.py` then reads.
"""
