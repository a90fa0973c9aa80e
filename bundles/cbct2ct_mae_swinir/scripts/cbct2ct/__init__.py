"""CBCT to CT by masked pretraining and SwinIR: the networks, losses and training steps."""
