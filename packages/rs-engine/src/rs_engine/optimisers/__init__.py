"""What we add to torch's AdamW and SGD: batched Muon, and steps that let a Bayesian σ learn."""
