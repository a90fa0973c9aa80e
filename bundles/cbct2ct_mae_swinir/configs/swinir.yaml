# Overlay: SwinIR.
swin_version: 1
global_branch: false
