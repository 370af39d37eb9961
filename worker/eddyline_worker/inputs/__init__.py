"""From messages and files to typed batches, in three stages: formats, envelopes and fields."""
