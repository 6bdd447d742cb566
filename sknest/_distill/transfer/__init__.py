"""The transfer set: the rows that a student trains on, and the teachers that label them."""
