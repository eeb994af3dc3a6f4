"""A worker's end of a stream, with no I/O. The same model and batches always give the same state."""

from shardfit._errors import InvalidInputError, RowError
from shardfit.learners._model import Model
from shardfit.learners._registry import find_learner
from shardfit.messages._streams import Answers, Batch, Refusal
from shardfit.streams._batches import open_batch


class Host:
    def __init__(self, model: Model, weight: str | None) -> None:
        if (live := find_learner(model.learner).live) is None:
            raise InvalidInputError(f"learner {model.learner!r} cannot learn from a stream")
        self._start, self._weight = model, weight
        self._learner = live.resume(model.params, model.task, model.parameters)

    def answer(self, batch: Batch) -> Answers:
        """An error changes nothing."""
        examples, refusal = open_batch(batch, self._start.task, self._weight), None
        while True:  # one check may find a later fault than the next does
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
        return Model(self._start.learner, self._start.params, *self._learner.save())
