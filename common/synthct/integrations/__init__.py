"""MONAI Label and MONAI Deploy. Each needs packages of its own, and nothing else imports them."""
