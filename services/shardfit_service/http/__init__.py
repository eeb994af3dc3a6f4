"""What every route relies on.

`auth` admits or refuses a request, `routing` reads and writes its bodies, and `problems` turns errors into responses.
`openapi` writes the spec, with examples from `openapi_examples`.
"""
