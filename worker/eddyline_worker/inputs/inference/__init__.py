"""Works out a layout from the first messages of a topic."""
