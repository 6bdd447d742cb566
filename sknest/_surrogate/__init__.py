"""solver="evidence": Bayesian networks for functions known at few points, and their error bars.

Each member is a small network with a design of its own. Its unknowns are its weights and biases,
and the coefficients that shape its activations. They have normal priors. Levenberg-Marquardt finds
the most probable unknowns, while the priors' precisions and the noise are chosen by the evidence,
which is the marginal likelihood. The members vote with a Gaussian process, by their estimated
errors. The error bars come from that process's posterior, and from the disagreement among all.

A fit:

- solver.py: `EvidenceSolver`, through which a fit reaches the rest. Start here.
- fit.py: the work before and after the members train.
- failed_runs.py, suspects.py, noise.py, updates.py: what is checked and decided before that.
- points.py: the distinct rows, and the probes on which predictors are compared.
- process/, mode_processes.py: a Gaussian process, and one for each target or mode.
- votes.py: each predictor's estimated error and its vote.
- residuals.py: a last process, for what the mean misses at the points.
- sizing.py: the constants of the error bars.

A member:

- designs.py: the networks that the members take turns to be.
- initial_weights.py: the weights that a member starts from.
- prior.py: `Prior`, which lists a member's unknowns and the groups that share a precision.
- linearization.py: a member's outputs and Jacobian, as functions of its unknowns.
- evidence.py: one step for the unknowns, and one update of the precisions and the noise.

The error bars:

- posterior.py: what is stored for them. laplace.py has what release 0.2 stored.
- spread.py: the normal distribution of the errors at some rows.
- error_bars.py: deviations, covariances and samples from that.
"""
