"""Encoded rows as training sees them: subsets, folds and batches. Importing these needs torch."""
