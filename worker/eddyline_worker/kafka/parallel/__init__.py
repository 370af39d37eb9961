"""One model on many workers.

Each worker labels its partitions by the latest version of the model, and sends a sample of their rows to the
owner, which is the worker that has partition 0. The owner merges the samples by time, learns them as a
lone worker would, and publishes events and new versions.
"""
