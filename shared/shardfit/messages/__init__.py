"""The pydantic models that services exchange, and their codec."""
