"""Pruning: measure what each part of a student is worth, choose what stays, and cut the rest."""
