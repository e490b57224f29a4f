"""The training loop, pretraining and fine-tuning. This package does not require GDAL."""
