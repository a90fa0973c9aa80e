"""Unpaired MR to CT by disentangling geometry from appearance (Wang and Zheng, 2021), and its baselines."""
