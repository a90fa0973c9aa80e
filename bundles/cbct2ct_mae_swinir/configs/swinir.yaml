# Overlay: SwinIR.
network: "@swin"
swin_version: 1
global_branch: false
