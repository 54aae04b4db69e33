"""`rs-bench uncertainty`: whether the uncertainty earns the claims of Bayes R-CNN §6.5."""
