"""What the export of any approximator on a box needs, in C and in ONNX alike.

`description` says what an exported model takes and how far it may err. `floats` has the facts about
a dtype that such bounds are made of.
"""
