"""The float64 side of the two approximators: grids, certificates and fast decoders."""
