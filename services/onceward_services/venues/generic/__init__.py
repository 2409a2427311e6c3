"""The venues that are traded through ccxt's unified API. `vetted.py` says which."""
