"""The first stage: from the bytes of a message to a document of plain values."""
