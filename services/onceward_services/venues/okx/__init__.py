"""OKX swaps."""
