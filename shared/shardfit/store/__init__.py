"""The rules of push and pull, with no I/O and no waiting.

`rounds` is the core: versioned keys that advance once every part has been pushed. Training jobs use it directly.

The rest is a user's parameter store. `tensor_store` checks and applies calls. `parameter` is one key's tensor, which
`optimizers` update with a sum from `row_sparse`. `sequences` recognises a repeated asynchronous push, and `clocks` says
when a rank is too far ahead. `compression` makes pushes smaller, and `snapshot` is what is kept on disk.
"""
