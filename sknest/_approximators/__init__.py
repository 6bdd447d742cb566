"""The estimators that construct their network, and what they share."""
