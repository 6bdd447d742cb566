"""solver="evidence": Bayesian networks for functions known at few points, and their error bars.

Each member is a small network with a design of its own. Its unknowns are its weights and biases,
and the coefficients that shape its activations. They have normal priors. Levenberg-Marquardt finds
the most probable unknowns, while the priors' precisions and the noise are chosen by the evidence,
which is the marginal likelihood. The members are weighted by their leave-one-out errors, and the
error bars come from Laplace's approximation to each member's posterior.

- solver.py: `EvidenceSolver`, through which a fit reaches the rest. Start here.
- designs.py: the networks that the members take turns to be.
- initial_weights.py: the weights that a member starts from.
- prior.py: `Prior`, which lists a member's unknowns and the groups that share a precision.
- linearization.py: a member's outputs and Jacobian, as functions of its unknowns.
- evidence.py: one step for the unknowns, and one update of the precisions and the noise.
- posterior.py: what is measured after training, for the members' votes and the error bars.
- error_bars.py: the stored `LaplacePosterior`, and the standard deviations that follow from it.
- blas_threads.py: keeps BLAS to one thread during training.
"""
