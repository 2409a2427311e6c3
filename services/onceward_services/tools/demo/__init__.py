"""`onceward demo`: a short story of faults, told on real processes, and judged by the paper venue's ledger."""
