"""The algorithm as published by Masuyama et al. Equation and algorithm numbers are the paper's."""
