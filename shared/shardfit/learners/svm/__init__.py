"""Kernel SVMs by PSVM's method: a low-rank factor of the kernel matrix, and then an interior-point solver."""
