"""How each event of the journal changes the model. Nothing else changes it."""
