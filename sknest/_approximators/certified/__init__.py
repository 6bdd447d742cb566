"""`CertifiedApproximator`: a small trained network for each output, with a proved error.

- estimator.py: the parameters and the stored state. Start here.
- tasks.py: reads a function or samples, and sets up a search for each output.
- schedule.py: shares the time among those searches.
- search.py: grows a network until it is proved, and then shrinks it.
- sizes.py, resize.py: the sizes that are tried, and how a network changes from one to another.
- minimax.py, training.py, examples.py: training toward the least worst error, and its points.
- checkers.py, enclosure.py, slabs.py: the bound on the exact network's error.
- precision.py, rounding.py: the choice of float32 or float64, and the bound on its rounding.
- units.py: the units of training.
- spline.py, network.py, scaled.py, decoder.py: the activation, the network, its inputs, and all
  the outputs together.
"""
