"""What a fit runs on: devices, workers, memory and time."""
