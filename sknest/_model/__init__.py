"""What a model is: its parts, its losses and targets, and the ensemble that predicts.

A member has two forms. `member.Member` is the torch module that is trained, and `folded` holds the
same function as NumPy arrays, which predict. A stored model has to predict without torch, so only
`member`, `whole_model` and `isolation` import it at the top.
"""
