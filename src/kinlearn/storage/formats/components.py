"""The saved fields of the feature maps and the randomized components."""

_MAP = "n_features features gamma landmarks random_state n_features_in_"
_FITTED = f"{_MAP} gamma_ projection_"
_PCA = f"{_FITTED} n_components explained_variance_"
_CCA = f"{_MAP} n_components alpha refine correlations_"
FIELDS = {
    "kernels.features.NystroemMap": "kernel landmarks whitening",
    "kernels.features.FourierMap": "centre frequencies phases",
    "kernels.features.LinearMap": "centre scale",
    "kernels.anchors.AnchorMap": "anchors n_links coordinates",
    "kernels.fastfood.FastfoodMap": "centre signs order gaussians scales phases",
    "kernels.projection.Projection": "features weights offset",
    "kernels.projection.ChainedMap": "first second",
    "components.RandomFeatures": f"{_MAP} gamma_ map_",
    "components.RandomizedKernelPCA": f"{_PCA} n_samples_seen_",
    "components.RandomizedAutoencoder": f"{_PCA} alpha decoder_",
    "components.RandomFeatureRidge": f"{_FITTED} alpha alpha_ n_samples_seen_",
    "components.RandomizedKernelLDA": (
        f"{_FITTED} n_components alpha alpha_ classes_ priors_ centroids_ correlations_ "
        "n_samples_seen_"
    ),
    "components.RandomizedSpectralClustering": (
        f"{_FITTED} n_clusters affinity n_init cluster_centers_ labels_"
    ),
    "components.RandomizedKernelCCA": (
        f"{_CCA} depth alpha_ held_out_scores_ x_projection_ y_projection_ y_from_x_ x_from_y_ "
        "y_shape_ y_names_ n_samples_seen_"
    ),
    "components.PrivilegedFeatures": f"{_CCA} privileged_columns privileged_ projection_",
    "model.components.EmbeddingModel": "encoding keep_case estimator clustering notes schema ranges",
    "model.components.RelationModel": "x_encoding y_encoding keep_case estimator notes schema ranges",
}
