# The rows of synthct table, with the figures of the paper's Table 2. The paper does not say what row C changed.
profile: cbct-paper
rows:
  uncorrected: {title: Uncorrected}
  water: {title: All water}
  cnn:
    title: A. CNN
    network: cnn
    settings: &plain {optimizer: adam, schedule: constant, flips: true, warp: 0.0, shading: 0.0, inserts: 0.0}
    paper: {mae: 60.34, psnr: 26.27, ssim: 0.8402}
    beats: [uncorrected]
  swinir:
    title: B. SwinIR
    network: swinir
    settings: *plain
    paper: {mae: 55.88, psnr: 27.37, ssim: 0.8607}
    beats: [cnn]
  tuned_without_pretraining:
    title: C without pretraining
    network: swinir
    settings:
      <<: &tuned {optimizer: soap, schedule: cosine, warmup_share: 0.05, flips: false, warp: 0.12, shading: 0.15, inserts: 0.3}
      stages: [finetune_l1, finetune_mse, finetune_perceptual]
  tuned:
    title: C. Tuned
    network: swinir
    settings: *tuned
    paper: {mae: 55.76, psnr: 27.40, ssim: 0.8642}
    beats: [swinir, tuned_without_pretraining]
  swinv2_gp:
    title: D. SwinV2, global branch
    network: swinv2_gp
    settings: *tuned
    paper: {mae: 55.03, psnr: 27.43, ssim: 0.8649}
    beats: [tuned]
  mean:
    title: E. Mean of B, C, D
    members: [swinir, tuned, swinv2_gp]
    method: mean
    paper: {mae: 54.84, psnr: 27.89, ssim: 0.8650}
    beats: [swinv2_gp]
  weighted:
    title: F. Weighted
    members: [swinir, tuned, swinv2_gp]
    paper: {mae: 54.54, psnr: 27.89, ssim: 0.8670}
    beats: [mean]
