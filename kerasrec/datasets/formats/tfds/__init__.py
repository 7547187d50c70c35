"""TensorFlow Datasets: its catalogue, and any folder that it has prepared."""
