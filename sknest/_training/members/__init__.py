"""The members as skorch nets: building them, keeping them, and following a user's edits."""
