"""The interface of a label format, and the building blocks that the formats share."""
