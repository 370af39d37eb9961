"""The third stage: from records to a typed batch."""
