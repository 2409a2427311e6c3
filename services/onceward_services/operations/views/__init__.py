"""The state of accounts, signals and outages, read from Kafka with no service running."""
