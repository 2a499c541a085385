"""Retries a failed call of a user's function, and finds the completions that make it fail.

A function's value for one completion may depend on the others in the call, as in a majority vote or a rank.
So smaller calls are used only to find the completions that cause the failure. The values all come from one
call on the batch, in which every group has its full size.
"""

from collections.abc import Callable, Iterator

from shamrun.engine.grading.grader_process import Fault

_CallOnIndices = Callable[[list[int]], list[float | None] | Fault]
"""Calls the function on the completions with these indices."""


def retry_failed_call(
    call: _CallOnIndices, count: int, group_size: int
) -> Iterator[tuple[int, float | Fault | None]]:
    """Call a function again on ``count`` completions, and yield each completion's index and value.

    Faults come first, so that a caller can stop when there are too many.
    """
    indices = list(range(count))
    result = call(indices)
    if not isinstance(result, Fault):
        yield from zip(indices, result, strict=True)
        return
    if count <= 1:
        yield from ((index, result) for index in indices)
        return

    groups = [indices[start : start + group_size] for start in range(0, count, group_size)]
    faulty = set()
    for index, fault in _find_faulty(call, groups):
        faulty.add(index)
        yield index, fault

    batch = [index for group in groups for index in _replace_faulty(group, faulty)]
    if not batch:
        return
    remaining = [index for index in indices if index not in faulty]
    result = call(batch)
    if isinstance(result, Fault):
        yield from ((index, result) for index in remaining)
    else:
        values = dict(zip(batch, result, strict=True))
        yield from ((index, values[index]) for index in remaining)


def _find_faulty(call: _CallOnIndices, groups: list[list[int]]) -> Iterator[tuple[int, Fault]]:
    """Yield each completion on which the function also fails alone, with that fault."""
    for group in groups:
        if len(groups) > 1 and len(group) > 1 and not isinstance(call(group), Fault):
            continue  # one call has cleared the entire group
        for index in group:
            result = call([index])
            if isinstance(result, Fault):
                yield index, result


def _replace_faulty(group: list[int], faulty: set[int]) -> list[int]:
    """Replace each faulty member of a group with a good one. If all are faulty, the result is empty."""
    good = [index for index in group if index not in faulty]
    if not good:
        return []
    return [good[position % len(good)] if index in faulty else index for position, index in enumerate(group)]
