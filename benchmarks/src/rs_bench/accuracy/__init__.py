"""Accuracy: the papers' ablation tables, super-resolution before detection, and mosaics."""
