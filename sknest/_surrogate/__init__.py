"""solver="evidence": Bayesian networks for small designs, and their error bars."""
