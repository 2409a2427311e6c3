"""`onceward certify`: tries, with the smallest legal orders, what the promises take a venue to do."""
