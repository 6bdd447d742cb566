"""The engine that trains several members at once in torch."""
