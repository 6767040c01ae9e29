"""What a step costs, and the rates of GPUs. Only `calibrate` needs torch."""
