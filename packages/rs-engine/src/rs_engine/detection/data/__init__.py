"""Opening and inspecting a labelled dataset for detection."""
