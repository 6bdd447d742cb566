"""The solvers. Each is one subclass of `Solver`, listed in `sknest._registry`."""
