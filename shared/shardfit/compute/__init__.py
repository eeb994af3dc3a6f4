"""Arrays, compiled kernels and threads. Only `arrays` and `threads` can be imported without loading numba.

arrays          NumPy arrays as fields of messages, and small helpers for offsets
jit             the decorators that compile kernels, and a few machine instructions
linking         how the functions that kernels call are compiled
numerics        exp, log and random numbers that are the same on every platform
threads         a pool of threads, and Python functions that run on it
team            kernels that run on all those threads, without Python
lookup          a hash table that kernels can use
kernel_cache    compiled kernels on disk
fingerprints    the hashes by which that cache notices changed code
"""
