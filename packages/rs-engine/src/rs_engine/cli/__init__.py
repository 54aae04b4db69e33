"""The commands. Each parses its options, makes one library call and prints the result."""
