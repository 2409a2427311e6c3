"""`onceward drill`: faults against real processes, judged from the paper venue's ledger."""
