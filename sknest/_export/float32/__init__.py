"""What an export in float32 needs: the `check` that it is precise enough, and exact `codes`."""
