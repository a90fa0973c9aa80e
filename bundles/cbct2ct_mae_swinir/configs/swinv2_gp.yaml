# Overlay: SwinV2's blocks with group propagation, the paper's best single network.
network: "@swin"
swin_version: 2
global_branch: true
