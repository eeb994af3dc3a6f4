"""Arrays, compiled kernels and threads. Only `arrays` and `threads` can be imported without loading numba.

arrays          NumPy arrays as fields of messages, and small helpers for offsets
jit             the decorators that compile kernels, and a few machine instructions
numerics        exp, log and random numbers that are the same on every platform
threads         run the pieces of a kernel's work on several threads
lookup          a hash table that kernels can use
kernel_cache    compiled kernels on disk
fingerprints    the hashes by which that cache notices changed code
"""
