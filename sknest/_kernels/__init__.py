"""Numba kernels: free functions over `views` of arrays, which a `tape` calls.

Each is compiled on first use, and cached. `jit.can_compile` tells whether they can run at all.

A batch is stored with one row per neuron and one column per sample, so that every inner loop runs
along a row. Kernels read and write whole vectors: the caller pads the columns to a multiple of
``simd.TILE``, with finite values and zero gradients. No kernel allocates, and none checks bounds
unless ``NUMBA_BOUNDSCHECK=1``.

These arguments mean the same in every kernel:

params
    All of a member's parameters, with their gradients and moments. `dense` describes it.
x, out, grad
    A batch's input, its output, and the gradient of the loss with respect to that output.
n_samples, n_padded
    The number of samples in the batch, and that number rounded up to whole tiles.
order, first
    The batch is made of the table's rows ``order[first : first + n_samples]``.
"""
