"""Halt, resume, flatten, resolve and abandon: checked, recorded on `control`, and awaited."""
