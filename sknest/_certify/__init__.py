"""`certify`: a proved bound on a trained regressor's error."""
