"""Some rows of the encoded data, such as those that one member trains on."""

from typing import Any

import numpy as np
from scipy import sparse
from skorch.dataset import Dataset

from sknest._rows.encoded_data import EncodedData


class RowSubset(Dataset):
    """Some rows of the data, as the dataset that skorch's callbacks receive."""

    def __init__(self, data: EncodedData, index: np.ndarray) -> None:
        self.data = data
        self.index = index

    @property
    def X(self) -> Any:
        X = self.data.X[self.index]
        return sparse.csr_matrix(X) if sparse.issparse(X) else X  # skorch expects 2-D rows.

    @property
    def y(self) -> np.ndarray:
        """The targets, as a vector if there is only one."""
        y = self.data.y[self.index]
        return y[:, 0] if y.shape[1] == 1 else y

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, i: int) -> tuple[np.ndarray, np.ndarray]:
        X, y, _ = self.data.dense(self.index[[i]])
        return X[0], y[0].squeeze()
