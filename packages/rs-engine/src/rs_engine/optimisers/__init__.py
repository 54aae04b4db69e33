"""The two optimisers that torch does not offer in the form that we need."""
