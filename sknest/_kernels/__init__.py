"""Numba kernels: free functions over `views` of arrays, which a `tape` calls.

Each is compiled on first use, and cached.

A batch is stored with one row per neuron and one column per sample, so that every inner loop runs
along a row. Kernels read and write whole vectors: the caller pads the columns to a multiple of
``simd.TILE``, with finite values and zero gradients. No kernel allocates, and none checks bounds
unless ``NUMBA_BOUNDSCHECK=1``.
"""
