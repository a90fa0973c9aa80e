# Overlay: SwinV2's blocks.
network: "@swin"
swin_version: 2
global_branch: false
