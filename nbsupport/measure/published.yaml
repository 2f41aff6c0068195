# Every table of both papers: its PUBLISHED figures, and where a run of ours that belongs beside each is found.
# paper_runs.py says what such a run must have been, besides its name.
# ForAug: arXiv 2503.09399. LLB: Kang, Bae and Kim, ICLR 2024.
#
# cell:    experiment, arm and score of our figure; or folder, split and count of a store's.
# keys:    what a row's or a column's label stands for in `cell`, where that is not the label itself.
# rows:    the published figures, as mean±std, one for each column. Empty where the paper has only a plot.
# against: what differences are taken from; by default the first column.
# studies: the studies of notebook 02 that the table answers, each with its own names for the table's arms.

foraug-segmentation:
  title: "ForAug: prompt and infill, top-1 on TinyImageNet"
  preset: params/paper/02_recombination_ablations.tiny.yaml
  cell: ["tiny-{column}-segmentation", "{row}", accuracy]
  columns: [ViT-Ti, ViT-S]
  keys: &models {
    ViT-Ti: vit-ti, ViT-S: vit-s, ViT-B: vit-b, ViT-L: vit-l, DeiT-S: deit-s, DeiT-B: deit-b,
    DeiT-L: deit-l, Swin-Ti: swin-ti, Swin-S: swin-s, ResNet-50: resnet-50, ResNet-101: resnet-101}
  against: first_row
  studies:
    prompt: {specific prompt + LaMa: prompt=specific, general prompt + LaMa: prompt=general}
  rows:
    plain: [66.1±0.5, 68.3±0.7]
    specific prompt + LaMa: [65.5±0.4, 71.2±0.5]
    general prompt + LaMa: [66.4±0.6, 72.9±0.6]
    general prompt + Attentive Eraser: [67.5±1.2, 72.4±0.5]

foraug-recombination:
  title: "ForAug: recombination, top-1 on TinyImageNet"
  preset: params/paper/02_recombination_ablations.tiny.yaml
  cell: ["tiny-{column}-recombination", "{row}", accuracy]
  columns: [ViT-Ti, ViT-S]
  keys: *models
  against: first_row
  studies:
    size: {mean size + LaMa: size=mean, range + LaMa: size=range}
    order: {crop first: order=crop_paste, paste first: order=paste_crop}
    pruning: {paste first: pruning=None, pruning 1.0: pruning=1.0, pruning 0.8: pruning=0.8, pruning 0.6: pruning=0.6}
    mixing: {
      pruning 0.8: originals=0, mixing 0.2: originals=0.2, mixing 0.33: originals=0.33, mixing 0.5: originals=0.5,
      mixing linear: originals=linear, mixing reverse linear: originals=reverse_linear, mixing cos: originals=cos}
    smoothing: {mixing cos: sigma_max=0, edge smoothing: sigma_max=4}
    background: {
      original background: background=original, edge smoothing: background=same, all backgrounds: background=all}
  rows:
    plain: [66.1±0.5, 68.3±0.7]
    mean size + LaMa: [64.6±0.5, 70.0±0.6]
    range + LaMa: [65.5±0.4, 71.2±0.5]
    crop first: [67.5±1.2, 72.4±0.5]
    paste first: [67.1±1.2, 72.9±0.5]
    pruning 1.0: [67.0±1.2, 73.0±0.3]
    pruning 0.8: [67.2±1.2, 72.9±0.8]
    pruning 0.6: [67.5±1.0, 72.8±0.7]
    mixing 0.2: [69.8±0.5, 75.0±0.3]
    mixing 0.33: [69.5±0.4, 75.2±1.0]
    mixing 0.5: [70.3±1.0, 74.2±0.2]
    mixing linear: [70.1±0.7, 74.9±0.8]
    mixing reverse linear: [67.6±0.2, 73.2±0.3]
    mixing cos: [71.3±1.0, 75.7±0.8]
    edge smoothing: [70.0±0.8, 75.5±0.7]
    original background: [67.2±0.9, 69.9±1.0]
    all backgrounds: [70.1±0.7, 77.5±0.6]

foraug-recombination-imagenet:
  title: "ForAug: recombination, top-1 on ImageNet"
  preset: params/paper/02_recombination_ablations.imagenet.yaml
  cell: [ablation-imagenet-recombination, "{row}", accuracy]
  columns: [ViT-S]
  against: first_row
  rows:
    plain: [79.1±0.1]
    same background: [80.5±0.1]
    edge smoothing: [80.7±0.1]
    all backgrounds: [81.4±0.1]

foraug-position:
  title: "ForAug: the object's position in training (rows) and testing (columns), top-1 of ViT-S on TinyImageNet"
  preset: params/paper/02_recombination_ablations.position.yaml
  cell: [tiny-vit-s-position, "{row}", "accuracy{column}"]
  columns: [untouched, test -3, test -2, test 1, test 2, test 3]
  keys: {untouched: "", test -3: _eta=-3, test -2: _eta=-2, test 1: _eta=1, test 2: _eta=2, test 3: _eta=3}
  against: nothing
  studies: {position: {}}
  rows:
    plain: [68.9, 60.5, 60.2, 60.8, 62.6, 63.1]
    eta=-3: [71.3, 79.3, 79.5, 79.1, 79.3, 79.1]
    eta=-2: [71.5, 80.0, 78.7, 79.3, 79.1, 78.8]
    eta=1: [72.3, 79.5, 78.9, 80.2, 79.7, 80.4]
    eta=2: [71.3, 78.2, 77.8, 79.1, 79.6, 79.9]
    eta=3: [71.4, 77.2, 76.9, 78.6, 79.6, 79.7]

foraug-statistics-train:
  title: "ForAug: training photos, and those with a cut-out"
  preset: params/paper/01_segmentation.yaml
  cell: ["{row}", train, "{column}"]
  columns: [photos, cut out]
  keys: {TinyImageNet: tiny-imagenet-200, ImageNet: imagenet, cut out: cut_out}
  rows:
    TinyImageNet: [100000, 99404]
    ImageNet: [1281167, 1274557]

foraug-statistics-val:
  title: "ForAug: validation photos, and those with a cut-out"
  preset: params/paper/01_segmentation.yaml
  cell: ["{row}", val, "{column}"]
  columns: [photos, cut out]
  keys: {TinyImageNet: tiny-imagenet-200, ImageNet: imagenet, cut out: cut_out}
  rows:
    TinyImageNet: [10000, 9915]
    ImageNet: [50000, 49751]

foraug-imagenet:
  title: "ForAug: top-1 on ImageNet"
  preset: params/paper/03_imagenet_training.yaml
  cell: ["imagenet-{row}", "{column}", accuracy]
  columns: [plain, foraug]
  keys: *models
  rows:
    ViT-S: [79.1±0.1, 81.4±0.1]
    ViT-B: [77.6±0.2, 81.1±0.4]
    ViT-L: [75.3±0.4, 79.8±0.1]
    DeiT-S: [80.1±0.1, 80.0±0.3]
    DeiT-B: [81.9±0.3, 81.9±0.2]
    DeiT-L: [79.3±2.3, 82.4±0.1]
    Swin-Ti: [77.9±0.2, 79.7±0.1]
    Swin-S: [79.4±0.1, 80.6±0.1]
    ResNet-50: [78.3±0.1, 78.8±0.1]
    ResNet-101: [79.4±0.1, 80.4±0.1]

foraug-copy-paste:
  title: "ForAug: from copy-paste, rung by rung, top-1 on ImageNet"
  preset: params/paper/02_recombination_ablations.imagenet.yaml
  cell: [ablation-imagenet-ladder, "{row}", accuracy]
  columns: [ViT-S]
  against: previous_row
  studies: {ladder: {}}
  rows:
    copy-paste: [31.3±0.6]
    mixed labels: [32.0±0.8]
    cut-out's label: [31.6±0.9]
    range of sizes: [43.0±1.2]
    infilled backgrounds: [68.7±0.2]
    cos mixing: [81.2±0.1]
    edge smoothing: [81.3±0.1]
    pruning: [81.4±0.1]

# These two are read from the authors' draft of February 2026 of a later revision, not from its final text.
# Its "Basic" is our crop and flip.
foraug-pipelines-vit-s:
  title: "ForAug, draft of February 2026: with other augmentations, top-1 of ViT-S on ImageNet"
  preset: params/paper/02_recombination_ablations.pipelines.yaml
  cell: [imagenet-vit-s-pipelines, "{row}{column}", accuracy]
  columns: [plain, foraug]
  keys: &with_foraug {plain: "", foraug: " + ForAug"}
  studies: {pipelines: {}}
  rows:
    crop and flip: [71.9, 75.7]
    RandAugment: [76.3, 78.0]
    Mixup and CutMix: [79.8, 79.8]

foraug-pipelines-vit-b:
  title: "ForAug, draft of February 2026: with other augmentations, top-1 of ViT-B on ImageNet"
  preset: params/paper/02_recombination_ablations.pipelines.yaml
  cell: [imagenet-vit-b-pipelines, "{row}{column}", accuracy]
  columns: [plain, foraug]
  keys: *with_foraug
  rows:
    crop and flip: [69.5, 75.5]
    RandAugment: [75.5, 77.8]
    Mixup and CutMix: [78.6, 81.6]

foraug-aircraft:
  title: "ForAug: top-1 after fine-tuning on FGVC-Aircraft"
  preset: params/paper/04_downstream.aircraft.yaml
  cell: ["aircraft-{row}", "{column}", accuracy]
  columns: [plain, foraug]
  keys: *models
  rows:
    ViT-S: [72.4±1.0, 78.6±0.5]
    ViT-B: [71.7±0.5, 79.0±2.2]
    ViT-L: [72.1±1.0, 77.6±1.2]
    DeiT-S: [75.3±0.4, 76.8±0.8]
    DeiT-B: [77.0±1.2, 79.3±0.3]
    DeiT-L: [72.8±5.5, 78.8±0.8]
    Swin-Ti: [77.0±0.1, 81.1±0.8]
    Swin-S: [75.7±1.4, 81.4±0.2]
    ResNet-50: [78.2±0.5, 80.3±0.4]
    ResNet-101: [78.4±0.6, 81.4±0.5]

foraug-cars:
  title: "ForAug: top-1 after fine-tuning on Stanford Cars"
  preset: params/paper/04_downstream.cars.yaml
  cell: ["cars-{row}", "{column}", accuracy]
  columns: [plain, foraug]
  keys: *models
  rows:
    ViT-S: [89.8±0.3, 92.2±0.2]
    ViT-B: [90.0±0.2, 93.3±0.1]
    ViT-L: [88.8±0.3, 89.1±0.2]
    DeiT-S: [91.1±0.2, 91.9±0.2]
    DeiT-B: [92.9±0.2, 93.1±0.1]
    DeiT-L: [92.8±1.0, 93.8±0.2]
    Swin-Ti: [91.3±0.6, 92.8±0.4]
    Swin-S: [91.0±0.3, 93.1±0.2]
    ResNet-50: [89.8±0.2, 90.4±0.2]
    ResNet-101: [90.3±0.1, 91.3±0.1]

foraug-flowers:
  title: "ForAug: top-1 after fine-tuning on Flowers-102"
  preset: params/paper/04_downstream.flowers.yaml
  cell: ["flowers-{row}", "{column}", accuracy]
  columns: [plain, foraug]
  keys: *models
  rows:
    ViT-S: [94.5±0.2, 95.5±0.2]
    ViT-B: [94.8±0.4, 96.5±0.1]
    ViT-L: [94.4±0.3, 96.6±0.1]
    DeiT-S: [94.8±0.4, 95.2±0.3]
    DeiT-B: [96.1±0.2, 96.4±0.2]
    DeiT-L: [95.8±1.5, 97.0±0.2]
    Swin-Ti: [95.9±0.1, 96.2±0.1]
    Swin-S: [95.9±0.5, 96.3±0.3]
    ResNet-50: [91.7±0.4, 91.7±0.2]
    ResNet-101: [91.2±0.5, 92.9±0.2]

foraug-food:
  title: "ForAug: top-1 after fine-tuning on Food-101"
  preset: params/paper/04_downstream.food.yaml
  cell: ["food-{row}", "{column}", accuracy]
  columns: [plain, foraug]
  keys: *models
  rows:
    ViT-S: [89.1±0.1, 89.6±0.1]
    ViT-B: [89.8±0.2, 90.9±0.1]
    ViT-L: [90.1±0.2, 91.3±0.1]
    DeiT-S: [89.2±0.2, 89.1±0.2]
    DeiT-B: [91.2±0.1, 91.3±0.1]
    DeiT-L: [90.5±2.6, 92.0±0.2]
    Swin-Ti: [90.0±0.2, 90.4±0.3]
    Swin-S: [91.1±0.2, 91.2±0.2]
    ResNet-50: [84.4±0.2, 84.5±0.2]
    ResNet-101: [86.0±0.2, 86.3±0.1]

foraug-pets:
  title: "ForAug: top-1 after fine-tuning on Oxford-IIIT Pets"
  preset: params/paper/04_downstream.pets.yaml
  cell: ["pets-{row}", "{column}", accuracy]
  columns: [plain, foraug]
  keys: *models
  rows:
    ViT-S: [93.8±0.2, 94.5±0.2]
    ViT-B: [94.1±0.4, 95.1±0.4]
    ViT-L: [94.2±0.4, 95.1±0.1]
    DeiT-S: [92.4±0.2, 92.3±0.4]
    DeiT-B: [93.3±0.4, 93.3±0.1]
    DeiT-L: [92.4±2.0, 93.5±0.2]
    Swin-Ti: [94.2±0.1, 94.8±0.5]
    Swin-S: [94.4±0.1, 94.9±0.3]
    ResNet-50: [93.7±0.3, 93.7±0.3]
    ResNet-101: [94.3±0.2, 94.0±0.3]

foraug-centre-bias:
  title: "ForAug: centre bias"
  preset: params/paper/07_bias_studies.yaml
  cell: ["imagenet-{row}", "{column}", centre_bias]
  columns: [plain, foraug]
  keys: *models
  rows:
    ViT-S: [25.5±0.8, 22.0±0.3]
    ViT-B: [25.4±0.4, 19.0±0.2]
    ViT-L: [24.3±1.1, 11.7±0.7]
    DeiT-S: [20.4±0.2, 21.2±0.1]
    DeiT-B: [19.0±0.7, 19.0±0.2]
    DeiT-L: [21.2±0.2, 18.0±0.2]
    Swin-Ti: [25.0±0.7, 16.5±0.2]
    Swin-S: [23.2±0.1, 15.6±0.2]
    ResNet-50: [26.3±0.3, 19.7±0.3]
    ResNet-101: [23.0±0.3, 19.9±0.2]

foraug-background:
  title: "ForAug: background gap on recombined ImageNet"
  preset: params/paper/07_bias_studies.yaml
  cell: ["imagenet-{row}", "{column}", background_gap]
  columns: [plain, foraug]
  keys: *models
  rows: &only_plotted {
    ViT-S: [], ViT-B: [], ViT-L: [], DeiT-S: [], DeiT-B: [],
    DeiT-L: [], Swin-Ti: [], Swin-S: [], ResNet-50: [], ResNet-101: []}

foraug-imagenet9:
  title: "ForAug: gap between original and random backgrounds on ImageNet-9"
  preset: params/paper/07_bias_studies.yaml
  cell: ["imagenet-{row}", "{column}", imagenet9_gap_original]
  columns: [plain, foraug]
  keys: *models
  rows: *only_plotted

foraug-counteranimal:
  title: "ForAug: gap on CounterAnimal"
  preset: params/paper/07_bias_studies.yaml
  cell: ["imagenet-{row}", "{column}", counteranimal_gap]
  columns: [plain, foraug]
  keys: *models
  rows: *only_plotted

foraug-grad-cam:
  title: "ForAug: foreground focus by Grad-CAM"
  preset: params/paper/07_bias_studies.yaml
  cell: ["imagenet-{row}", "{column}", focus_grad_cam]
  columns: [plain, foraug]
  keys: *models
  rows: *only_plotted

foraug-grad-cam-pp:
  title: "ForAug: foreground focus by Grad-CAM++"
  preset: params/paper/07_bias_studies.yaml
  cell: ["imagenet-{row}", "{column}", focus_grad_cam_pp]
  columns: [plain, foraug]
  keys: *models
  rows: *only_plotted

foraug-integrated-gradients:
  title: "ForAug: foreground focus by Integrated Gradients"
  preset: params/paper/07_bias_studies.yaml
  cell: ["imagenet-{row}", "{column}", focus_integrated_gradients]
  columns: [plain, foraug]
  keys: *models
  rows: *only_plotted

foraug-size-bias:
  title: "ForAug: share of accuracy lost at a tenth of the size"
  preset: params/paper/07_bias_studies.yaml
  cell: ["imagenet-{row}", "{column}", size_bias]
  columns: [plain, foraug]
  keys: *models
  rows: *only_plotted

llb-imagenet:
  title: "LLB, Table 1: top-1 on ImageNet"
  preset: params/paper/05_llb.imagenet.yaml
  cell: ["llb-imagenet-{row}", plain, "{column}"]
  columns: [backbone, LLB]
  keys: &backbones {
    ViT-B IN1K: vit-b-in1k, ViT-B IN21K: vit-b-in21k, ViT-L IN21K: vit-l-in21k,
    MAE-B: mae-b, MAE-L: mae-l, SWAG-B: swag-b,
    backbone: backbone_accuracy, LLB: llb/accuracy}
  rows:
    ViT-B IN1K: [79.00, 79.43±0.03]
    ViT-B IN21K: [84.40, 84.80±0.01]
    ViT-L IN21K: [85.68, 85.92±0.02]
    MAE-B: [83.63, 83.78±0.02]
    MAE-L: [86.08, 86.12±0.01]
    SWAG-B: [85.28, 85.35±0.04]

llb-real:
  title: "LLB, Table 1: ImageNet-ReaL"
  preset: params/paper/05_llb.imagenet.yaml
  cell: ["llb-imagenet-{row}", plain, "{column}"]
  columns: [backbone, LLB]
  keys: {<<: *backbones, backbone: backbone_real, LLB: llb/real}
  rows:
    ViT-B IN1K: [83.76, 84.25±0.02]
    ViT-B IN21K: [88.55, 88.90±0.02]
    ViT-L IN21K: [89.05, 89.26±0.01]
    MAE-B: [88.29, 88.40±0.02]
    MAE-L: [89.63, 89.65±0.02]
    SWAG-B: [89.00, 89.10±0.09]

llb-places365:
  title: "LLB, Table 1: top-1 on Places365"
  preset: params/paper/05_llb.places365.yaml
  cell: ["llb-places365-{row}", plain, "{column}"]
  columns: [backbone, LLB]
  keys: {<<: *backbones, backbone: backbone_accuracy, LLB: llb/accuracy}
  rows:
    MAE-B: [57.84±0.07, 57.90±0.06]
    MAE-L: [59.60±0.06, 59.70±0.05]
    SWAG-B: [58.90±0.13, 59.17±0.02]

llb-inaturalist:
  title: "LLB, Table 1: top-1 on iNaturalist 2018"
  preset: params/paper/05_llb.inaturalist.yaml
  cell: ["llb-inaturalist-{row}", plain, "{column}"]
  columns: [backbone, LLB]
  keys: {<<: *backbones, backbone: backbone_accuracy, LLB: llb/accuracy}
  rows:
    MAE-B: [74.20±0.05, 74.32±0.06]
    MAE-L: [80.06±0.06, 80.00±0.06]
    SWAG-B: [79.78±0.06, 79.86±0.03]

llb-ablations:
  title: "LLB, Table 2: ablations of ViT-B IN21K, top-1 on ImageNet"
  preset: params/paper/05_llb.ablations.yaml
  cell: [llb-ablations, plain, "{row}"]
  columns: [top-1]
  keys:
    backbone: backbone_accuracy
    LLB: llb/accuracy
    no disconnection: no_disconnection/accuracy
    no diversity loss: no_diversity/accuracy
    with positions: with_positions/accuracy
    no integration: llb/branch_accuracy
  against: first_row
  rows:
    backbone: [84.40]
    LLB: [84.80±0.01]
    no disconnection: [84.25±0.04]
    no diversity loss: [84.74±0.01]
    with positions: [84.77±0.02]
    no integration: [82.58±0.12]

llb-parameters:
  title: "LLB, Table 5: millions of parameters"
  preset: params/paper/05_llb.imagenet.yaml
  cell: ["llb-imagenet-{row}", plain, "{column}"]
  columns: [backbone, branch]
  keys: {<<: *backbones, backbone: backbone_parameters, branch: llb/parameters}
  against: nothing
  rows:
    ViT-B IN1K: [86.57, 46.45]
    ViT-B IN21K: [86.57, 46.45]
    ViT-L IN21K: [304.33, 80.80]
    MAE-B: [86.37, 45.92]
    MAE-L: [304.33, 80.80]
    SWAG-B: [86.37, 45.92]

llb-sweeps:
  title: "LLB, Figure 7: one setting changed from tap 11, 2048 objects and 6 blocks, top-1 on ImageNet"
  preset: params/paper/05_llb.sweeps.yaml
  cell: [llb-sweeps, plain, "{row}/accuracy"]
  columns: [top-1]
  against: first_row
  rows: {
    llb: [], tap_8: [], tap_9: [], tap_10: [], tap_12: [], objects_256: [], objects_512: [], objects_1024: [],
    objects_4096: [], blocks_2: [], blocks_4: [], blocks_8: []}
