"""Gaussian processes, written as networks with one hidden layer of sine waves.

A stationary kernel is an average of waves over its spectrum (Bochner's theorem). So a process is a
linear model on a sample of those waves, as in Rahimi and Recht's random features. That form exports
and certifies as any network does, holds no training row, and keeps twice the digits of a solution
with the kernel's own matrix.

- kernel.py: the kernels and their spectra.
- likelihood.py: chooses a kernel, its length scales and the noise, by the marginal likelihood.
- frequencies.py: draws the waves that stand for a kernel.
- regression.py: the linear model on those waves, and its posterior.
"""
