"""Running onceward as processes on this machine: for `up`, the demo, drills and end-to-end tests."""
