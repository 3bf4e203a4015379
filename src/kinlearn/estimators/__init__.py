"""scikit-learn's face on the models of tables."""
