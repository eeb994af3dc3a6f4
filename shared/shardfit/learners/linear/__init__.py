"""Linear models on hashed features: learned online, as Vowpal Wabbit does, or exactly by L-BFGS."""
