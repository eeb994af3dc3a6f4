"""A worker's end of a stream, with no I/O. The same model and batches always give the same state."""

from contextlib import suppress

from shardfit.errors import ConflictError, InvalidInputError, RowError
from shardfit.learners.model import Model
from shardfit.learners.registry import find_learner
from shardfit.messages.streams import MAX_STAGED, Answers, Batch, Refusal
from shardfit.streams.batches import ExampleBatch, open_batch


class StreamHost:
    """A stream's learner, resumed from a model. `weight` is the key of a row's importance."""

    def __init__(self, model: Model, weight: str | None) -> None:
        live = find_learner(model.learner).live
        if live is None:
            raise InvalidInputError(f"learner {model.learner!r} cannot learn from a stream")
        self._start = model
        self._weight = weight
        self._learner = live.resume(model.params, model.task, model.parameters)
        self._staged: dict[str, ExampleBatch] = {}

    def stage(self, key: str, batch: Batch) -> None:
        """Parse a batch ahead of its turn, and keep it under `key`. Any thread may call this, at any time."""
        examples = open_batch(batch, self._start.task, self._weight)
        with suppress(RowError):  # `answer` meets it again, and reports it
            examples.read()
        self._staged[key] = examples
        for abandoned in list(self._staged)[: -2 * MAX_STAGED]:
            self._staged.pop(abandoned, None)

    def answer(self, batch: Batch, staged: str | None = None) -> Answers:
        """Predict each example, and learn it if the batch says so. If this raises, nothing has been learned.

        `staged` is the key under which the batch was staged. A `partial` batch is taken up to its first faulty example.
        """
        examples = self._staged.pop(staged, None) if staged else open_batch(batch, self._start.task, self._weight)
        if examples is None:
            raise ConflictError("the batch is not staged")
        refusal = None
        while True:  # a cut batch is tried again, since a later check may find an earlier fault
            rows = None
            try:
                rows = examples.read()
                answers = self._learner.answer(rows, self._weight, batch.learn, examples.reread)
                break
            except RowError as error:
                place = error.row if rows is None else examples.place_of(error.row)
                refusal = Refusal(line=place + 1, cause=error.cause)
            if not batch.partial:
                raise InvalidInputError(f"{examples.unit} {refusal.line}: {refusal.cause}")
            examples.stop_at(place)
        answers.refusal = refusal
        return answers

    def model(self) -> Model:
        """Return the model as it stands."""
        return Model(self._start.learner, self._start.params, *self._learner.save())
