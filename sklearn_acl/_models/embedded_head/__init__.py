"""Any classifier that reads the encoder's embedding."""
