"""`python -m bayes_rcnn` is the `bayes-rcnn` command."""

from bayes_rcnn.cli import main

main()
