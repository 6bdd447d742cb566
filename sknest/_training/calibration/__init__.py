"""What is settled once the members have trained."""
