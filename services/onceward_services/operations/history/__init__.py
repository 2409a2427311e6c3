"""An index of all that has happened, in SQLite, and what is looked up in it. Kafka has the originals."""
