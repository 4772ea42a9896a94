"""`make test` takes a fixed sample of long series of cases, and `pytest --thorough` takes all."""

from itertools import islice

is_thorough = False


def some(cases, one_in, first=0):
    return list(cases if is_thorough else islice(cases, first % one_in, None, one_in))
