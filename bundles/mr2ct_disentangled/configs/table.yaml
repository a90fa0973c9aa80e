# The rows of synthct table, with the figures of the paper's Table 1. The pairs are trained on as if they were none.
profile: mr-paper
rows:
  water: {title: All water}
  cyclegan:
    title: CycleGAN
    network: cyclegan
    settings: &kept {keep_failed: true}
    paper: {mae: 215.26, psnr: 20.45, ssim: 0.661}
  sc_cyclegan:
    title: sc-CycleGAN
    network: sc_cyclegan
    settings: *kept
    paper: {mae: 129.00, psnr: 24.15, ssim: 0.779}
    beats: [cyclegan]
  no_sc_no_gsm:
    title: Without SC and GSM
    network: no_sc_no_gsm
    settings: *kept
    paper: {mae: 112.96, psnr: 24.54, ssim: 0.796}
    beats: [sc_cyclegan]
  no_gsm:
    title: Without GSM
    network: no_gsm
    settings: *kept
    paper: {mae: 107.72, psnr: 24.85, ssim: 0.804}
    beats: [no_sc_no_gsm]
  full_without_pretraining:
    title: Full, without pretraining
    network: full
    settings: {<<: *kept, stages: [unpaired]}
  full:
    title: Full method
    network: full
    settings: *kept
    paper: {mae: 103.82, psnr: 25.34, ssim: 0.827}
    beats: [no_gsm, full_without_pretraining, water]
