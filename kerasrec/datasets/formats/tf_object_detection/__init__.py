"""Records of the TF Object Detection API, with their label map or pipeline config."""
