"""What is known about an account: its signals, lots, orders and symbols."""
