"""The alert webhook: one message for each cause, and one when it is over."""
