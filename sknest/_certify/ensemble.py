"""A trained regressor as the searches see it."""

import numpy as np

from sknest._certify.enclosure import Encloser
from sknest._certify.model import EnclosedModel
from sknest._data.table import Table
from sknest._model.ensemble import Ensemble
from sknest._utils.affine_form import Basis


class EnclosedEnsemble(EnclosedModel):
    def __init__(self, ensemble: Ensemble, box: np.ndarray, degree: int = 1) -> None:
        self._ensemble = ensemble
        self._box = box
        enclose = Encloser(ensemble, Basis(len(box), degree))
        input_scales = np.zeros(len(box))
        input_scales[enclose.numbers.positions] = enclose.numbers.multiplier
        super().__init__(enclose, ensemble.targets.n_outputs, input_scales, enclose.jumps(box))

    def predict(self, points: np.ndarray) -> np.ndarray:
        try:
            predictions = self._ensemble.predict(Table(points), self._ensemble.targets.decode)
        except ValueError as error:
            raise ValueError(
                f"certify needs finite predictions, but the model has none at some points within "
                f"bounds={self._box.tolist()}. Narrow them towards the training data, or fit "
                "afresh."
            ) from error
        return predictions.reshape(len(points), -1)
