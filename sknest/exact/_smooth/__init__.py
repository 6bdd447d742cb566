"""The networks of Liang and Srikant, *Why Deep Neural Networks for Function Approximation?*

- `deep` and `shallow` approximate one function. `approximation`, `composition` and `regions`
  combine the results. These five modules hold the public functions.
- `derivatives`, `samples` and `interpolation` turn a function into a series with a proved error.
- `series`, `digits` and `multiplier` wire the networks.
"""

from sknest.exact._smooth import old_pickles

old_pickles.stand_in_for_former_modules()
