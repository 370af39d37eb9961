"""The second stage: from a document to its records."""
