"""MONAI dictionary transforms. Images are ``(1, I, J, K)`` MetaTensors whose affine gives RAS millimetres."""
