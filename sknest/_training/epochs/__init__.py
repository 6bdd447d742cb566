"""The epochs of one member, or of several that keep in step."""
