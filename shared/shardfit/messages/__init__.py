"""The pydantic models that services exchange and store, and their codec.

`codec` comes first: it has the base class `Message`, and encodes any message as JSON, as Arrow or packed. `common`
has the shapes that every service uses. `rows` and `sparse` hold data, column by column.

The others follow the API: `datasets`, `jobs`, `models`, `stores`, `streams`, `cluster` and `datasplits`. The
docstrings of their classes and fields are the descriptions in the OpenAPI spec. The modules that begin with an
underscore let pickles of earlier releases load.
"""
