"""The parts of a member. Each is one subclass of `base.Part`, listed in `sknest._registry`."""
