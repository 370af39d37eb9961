"""The detectors. Each raises and lowers its own alarms, and knows nothing of episodes or of the others."""
