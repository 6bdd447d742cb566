"""The kernels that predict. Unlike those that train, they keep a row for each sample."""
