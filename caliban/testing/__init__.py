"""For backend authors: the contract suite, and the TEST platform."""
