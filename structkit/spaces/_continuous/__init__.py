"""Real vectors, manifolds, histograms, and the outputs of a kernel."""
