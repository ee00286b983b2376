"""Numbers that vary together: a multivariate Gaussian, for vectors and for a table's columns."""
