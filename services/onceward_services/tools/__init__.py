"""Rigs that run onceward on one machine: `up`, the demo and the drill."""
