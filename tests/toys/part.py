"""A part with a constant, a rate of its own and a constraint."""

from dataclasses import dataclass

import torch

from sknest._model.parts.base import ParamGroup, Part, Slot


@dataclass(frozen=True, eq=False)
class Ceiling(Part):
    """Squashes the outputs below a learned height."""

    highest: float = 0.75

    name = "ceiling"

    @classmethod
    def design(cls, context):
        return cls()

    def slots(self):
        yield Slot("ceiling", (1,))

    def build(self, generator, dtype):
        return torch.nn.Parameter(torch.full((1,), 0.5, dtype=dtype))

    def forward(self, built, h, x):
        return built * h.tanh()

    def param_group(self, tensor_name, settings):
        return ParamGroup("ceiling", rate=3.0)

    def constrain(self, built):
        built.clamp_(max=self.highest)

    def fold(self, weights):
        return [lambda h, x: weights["ceiling"] * x.xp.tanh(h)]
