"""OANDA forex."""
