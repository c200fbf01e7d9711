"""Speed and memory, each against a peer or a floor measured in the same run."""
