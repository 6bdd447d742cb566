"""The paper's spiral network as one would first write it in skorch: the baseline for speed."""

import torch
from skorch import NeuralNetClassifier
from torch import nn


class PlainActivation(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.slopes = nn.Parameter(torch.tensor([1.0, 1.0, 1.0]))
        self.shifts = nn.Parameter(torch.tensor([-0.2, -0.1, 0.0]))
        self.gains = nn.Parameter(torch.tensor([1.0, 1.0, -1.0]))
        self.level = nn.Parameter(torch.tensor(0.0))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hinges = (x.unsqueeze(-1) * self.slopes + self.shifts).relu()
        return hinges @ self.gains + self.level


def plain_nestnet(width: int, epochs: int, device: str = "cpu") -> NeuralNetClassifier:
    module, activation = nn.Sequential(), PlainActivation()
    for n_in in 2, width, width, width:
        module.extend([nn.Linear(n_in, width), activation, nn.BatchNorm1d(width)])
    return NeuralNetClassifier(
        module.append(nn.Linear(width, 2)),
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.RAdam,
        lr=0.002,
        max_epochs=epochs,
        batch_size=512,
        iterator_train__shuffle=True,
        train_split=None,
        device=device,
        verbose=0,
    )
