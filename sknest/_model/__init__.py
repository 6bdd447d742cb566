"""What a model is. Only `member`, `whole_model` and `isolation` import torch as they load."""
