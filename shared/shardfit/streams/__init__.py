"""Live learners: what a stream begins with, how a batch is answered, and which batches have been learned."""
