"""What the venue must be asked, and the events that follow from its answer."""
