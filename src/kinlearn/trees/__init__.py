"""Boosted trees for any family. LightGBM grows them, and is imported only then."""
