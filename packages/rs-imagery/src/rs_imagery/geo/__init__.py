"""Maps: georeferences, coordinate systems and vector layers."""
