"""The engine that trains in Numba.

`layout` puts a member's tensors in one flat array. `passes` and `optimizer_step` write the kernel
calls of one step on a tape, and `engine` plays that tape for each batch.
"""
