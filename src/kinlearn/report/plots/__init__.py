"""Plots of results, a module for each family. Importing one loads Matplotlib."""
