"""A folded member as a plain stack of layers, which is how it is explained and certified."""

from typing import Any, NamedTuple, Self

import numpy as np

from sknest._model.folded import (
    Affine,
    EvenPieces,
    Hinges,
    Inputs,
    Lookup,
    Ramps,
    ReLU,
    Sine,
    Skip,
    Step,
    Terms,
)


class SplitMember(NamedTuple):
    """A member split at its first layer, whose inputs each come from one encoded column."""

    input_steps: list[Ramps | Lookup]  # The steps that append inputs to the encoded numbers.
    sources: np.ndarray  # The encoded column of each input.
    layers: list[Any]  # Affine maps and activations, alternately.
    skip: np.ndarray  # The linear map from the encoded numbers to the outputs.

    @classmethod
    def of(cls, steps: list[Step], n_numbers: int) -> Self | None:
        """Return None for steps that are not those of the built-in parts."""
        input_steps: list[Ramps | Lookup] = []
        terms = None
        first_term = n_numbers  # Among the first layer's inputs.
        layers: list[Any] = []
        skips = []
        for step in steps:
            if isinstance(step, Ramps | Lookup):
                input_steps.append(step)
            elif isinstance(step, Terms):
                terms = step
                first_term += sum(len(earlier.sources) for earlier in input_steps)
            elif isinstance(step, Affine | ReLU | Hinges | EvenPieces | Sine):
                layers.append(step)
            elif isinstance(step, Skip):
                skips.append(step.weight)
            else:
                return None
        if terms is not None:  # A term comes from two columns, but each operand from one.
            input_steps.append(terms.operands)
            layers = _with_a_layer_for(terms, first_term, layers)
        sources = np.concatenate([np.arange(n_numbers), *(step.sources for step in input_steps)])
        n_outputs = len(layers[-1].bias)
        return cls(input_steps, sources, layers, sum(skips, np.zeros((n_outputs, n_numbers))))

    def inputs(self, x: Inputs) -> np.ndarray:
        """Return what the first layer reads, as (n_inputs, n_rows)."""
        n_numbers = self.skip.shape[1]
        h = x.columns[:n_numbers]
        for step in self.input_steps:
            h = step(h, x)
        return h


def _with_a_layer_for(terms: Terms, first_term: int, layers: list[Any]) -> list[Any]:
    """Rewrite layers so that they read the operands, which come last, in place of the terms.

    A new first layer has a neuron for each term, after those of the old first layer. The old ones
    read the other inputs, and pass through the activation unchanged. The next matrix adds the
    activated terms to them.
    """
    first_layer, *later_layers = layers
    n_terms, n_operands = terms.coefficients.shape
    width = len(first_layer.bias)
    term_inputs = np.arange(first_term, first_term + n_terms)
    of_other_inputs = np.delete(first_layer.weight, term_inputs, axis=1)

    weight = np.block(
        [
            [of_other_inputs, np.zeros((width, n_operands))],
            [np.zeros((n_terms, of_other_inputs.shape[1])), terms.coefficients],
        ]
    )
    bias = np.vstack([first_layer.bias, np.zeros((n_terms, 1))])

    knots = terms.activations.knots
    gains = terms.activations.gains
    identity_gains = np.zeros((width, *gains.shape[1:]))
    identity_gains[..., 0] = 1  # The linear term.
    activation = Hinges(
        width=width + n_terms,
        knots=np.concatenate([knots[:1].repeat(width, axis=0), knots]),
        gains=np.concatenate([identity_gains, gains]),
        offset=np.vstack([np.zeros((width, 1)), terms.activations.offset]),
        n_identities=width,
    )

    joining = np.hstack([np.eye(width), first_layer.weight[:, term_inputs]])
    return [Affine(weight, bias), activation, Affine(joining, np.zeros((width, 1))), *later_layers]
