"""What to do next: the events that follow from a signal, and from the gap between the book and the venue."""
