"""Any other exchange, through ccxt's unified API."""
