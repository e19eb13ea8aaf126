"""From estimates to outputs: the decoders that all spaces share."""
