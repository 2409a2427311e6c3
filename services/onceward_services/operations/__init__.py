"""What operators see and do. The command line and the gateway share it."""
