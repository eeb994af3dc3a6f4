"""Both forms of the retry loop, on a fake clock."""

import asyncio

import pytest

from shardfit.errors import NotFoundError, UnavailableError
from shardfit.transport.retry import retry, retry_async


class Service:
    """Fails a number of times and then answers. It keeps the time, too."""

    def __init__(self, failures, error=UnavailableError, seconds_a_call=0):
        self.failures = failures
        self.error = error
        self.seconds_a_call = seconds_a_call
        self.calls = 0
        self.now = 0.0
        self.pauses = []

    def call(self):
        self.calls += 1
        self.now += self.seconds_a_call
        if self.calls <= self.failures:
            raise self.error(f"failure {self.calls}")
        return "answer"

    def sleep(self, seconds):
        self.pauses.append(seconds)
        self.now += seconds


def as_coroutine(function):
    async def call(*arguments):
        return function(*arguments)

    return call


@pytest.fixture(params=["blocking", "async"])
def run(request):
    def run(service, timeout, **options):
        options = {"call": service.call, "sleep": service.sleep} | options
        if request.param == "blocking":
            return retry(timeout=timeout, clock=lambda: service.now, **options)
        options |= {name: as_coroutine(options[name]) for name in options.keys() - {"errors"}}
        return asyncio.run(retry_async(timeout=timeout, clock=lambda: service.now, **options))

    return run


def test_pauses_double_up_to_a_second(run):
    service = Service(failures=1000)
    assert run(service, None) == "answer"
    assert service.pauses == [0.05, 0.1, 0.2, 0.4, 0.8] + [1] * 995


def test_the_last_attempt_is_at_the_deadline_and_its_error_is_raised(run):
    service = Service(failures=1000)
    with pytest.raises(UnavailableError, match=r"^failure 7$"):
        run(service, 2)
    assert service.now == pytest.approx(2)


def test_the_timeout_counts_from_the_first_failure(run):
    assert run(Service(failures=1, seconds_a_call=300), 1) == "answer"


def test_a_timeout_of_zero_allows_one_attempt(run):
    service = Service(failures=1)
    with pytest.raises(UnavailableError):
        run(service, 0, on_retry=lambda error: pytest.fail("nothing is retried"))
    assert service.pauses == []


def test_only_the_chosen_errors_are_retried(run):
    with pytest.raises(NotFoundError):
        run(Service(failures=1, error=NotFoundError), None)
    assert run(Service(failures=1, error=OSError), None, errors=(NotFoundError, OSError)) == "answer"


def test_the_callback_is_given_each_error(run):
    seen = []
    run(Service(failures=2), None, on_retry=seen.append)
    assert [str(error) for error in seen] == ["failure 1", "failure 2"]


@pytest.mark.parametrize("hook", ["sleep", "on_retry"])
def test_a_hook_that_raises_stops_the_loop(run, hook):
    def stop(_):
        raise UnavailableError("stopped")

    service = Service(failures=5)
    with pytest.raises(UnavailableError, match="stopped"):
        run(service, None, **{hook: stop})
    assert service.calls == 1
