"""Vets accounts before they trade. It only reads venues, and needs no Kafka."""
