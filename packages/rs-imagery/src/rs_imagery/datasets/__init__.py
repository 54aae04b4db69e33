"""Labelled datasets: reading them, splitting them for training, and converting them.

A `Dataset` has named splits, and each split is a list of `Scene`s. A scene is one image, or one
labelled area of an image, with its objects.
"""
