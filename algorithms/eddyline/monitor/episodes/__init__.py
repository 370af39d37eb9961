"""The only owner of episodes: it joins alarms that have one cause, ends them, and decides on adoption."""
