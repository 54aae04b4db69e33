"""Training, prediction, model files, reports, and the commands that the apps share.

Import from the modules. This file loads nothing, so that `--help` does not wait for torch.
"""
