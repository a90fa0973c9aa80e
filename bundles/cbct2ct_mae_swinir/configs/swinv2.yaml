# Overlay: SwinV2's blocks.
swin_version: 2
global_branch: false
