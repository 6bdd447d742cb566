"""Store a fitted estimator, and open it again.

An estimator becomes a *state* of dicts, lists and arrays (`state`, and `schema` for a trained
model). A pickle holds that state as it is. A model file holds it as JSON and tensors (`codec`,
`model_file`). Opening either one migrates the state, and checks it (`schema`, `consistency`).
"""
