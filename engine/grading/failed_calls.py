"""What is done after a call of a user's function fails.

A function's value for one completion may depend on the others in the call, as in a majority vote or a rank.
So smaller calls only find the completions that cause the failure. The values all come from one call on the
batch, with its groups intact.
"""

from collections.abc import Callable, Iterator

from shamrun.engine.grading.grader_process import Fault

Values = list[float | None]
Call = Callable[[list[int]], Values | Fault]
"""Calls the function on the completions with these numbers."""


def call_again(call: Call, count: int, group_size: int) -> Iterator[tuple[int, float | Fault | None]]:
    """Each completion's number and value. Faults come first, so that a caller can stop at too many."""
    numbers = [*range(count)]
    if isinstance(found := call(numbers), Fault) and count > 1:
        groups = [numbers[start : start + group_size] for start in range(0, count, group_size)]
        faulty = set()
        for number, fault in _causes(call, groups):
            faulty.add(number)
            yield number, fault
        batch = [number for group in groups for number in _with_stand_ins(group, faulty)]
        numbers = [number for number in numbers if number not in faulty]
        found = call(batch) if batch else []
        if not isinstance(found, Fault):
            by_number = dict(zip(batch, found, strict=True))
            found = [by_number[number] for number in numbers]
    values = [found] * len(numbers) if isinstance(found, Fault) else found
    yield from zip(numbers, values, strict=True)


def _causes(call: Call, groups: list[list[int]]) -> Iterator[tuple[int, Fault]]:
    """The completions on which the function also fails alone."""
    for group in groups:
        if len(groups) == 1 or len(group) == 1 or isinstance(call(group), Fault):
            for number in group:
                if isinstance(found := call([number]), Fault):
                    yield number, found


def _with_stand_ins(group: list[int], faulty: set[int]) -> list[int]:
    """The group with another of its members in the place of each faulty one. If it has none, nothing."""
    sound = [number for number in group if number not in faulty]
    if not sound:
        return []
    return [sound[k % len(sound)] if number in faulty else number for k, number in enumerate(group)]
