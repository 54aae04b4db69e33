"""`rs-bench uncertainty`: tests of the claims in §6.5 of Bayes R-CNN, and of calibration."""
