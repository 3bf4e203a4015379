"""The saved fields of the feature maps and the randomized components."""

FIELDS = {
    "kernels.features.NystroemMap": "kernel landmarks whitening",
    "kernels.features.FourierMap": "centre frequencies phases",
    "kernels.features.LinearMap": "centre scale",
}
