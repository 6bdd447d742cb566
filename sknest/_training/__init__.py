"""The skorch net: batches, losses, schedules, stopping, engines and solvers."""
