"""What every route relies on.

`auth` admits or refuses a request, `routing` reads and writes its bodies, and `problems` turns errors into responses.
`protocol` extends uvicorn's, and `shortcut` takes the calls of rounds past FastAPI's routing.
`openapi` writes the spec, with examples from `openapi_examples`.
"""
