"""The service that hosts stores, and owns jobs, leases and models."""
