"""Language models, the text encoder, the reader and the training loop."""
