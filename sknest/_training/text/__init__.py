"""Learn how a model reads its columns of text.

- learn.py: adds the columns to an encoder, and takes in the rows of a later call.
- detection.py: tells text from identifiers and from plain categories.
- vocabulary.py: chooses the pieces.
- ridge.py: fits the scores, and gives each training row those that other rows imply.
"""
