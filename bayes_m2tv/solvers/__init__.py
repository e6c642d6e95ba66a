"""Gaussian linear algebra behind one interface, with one file for each shape of data."""
