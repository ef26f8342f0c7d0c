"""The training loop and the model file that both tasks share."""
