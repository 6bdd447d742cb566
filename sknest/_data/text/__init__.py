"""How strings become numbers. `sknest._training.text` learns what they mean for y."""
