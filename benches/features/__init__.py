"""The features that `all_features.py` benchmarks."""
