"""Changes the job queue from the workbench, whose helper process needs a plain function to call."""

from shamrun.engine.jobs import get_executor


def call_executor(method: str, *arguments: object) -> bool:
    """Call a method of this user's ``Executor`` by its name. Return ``True`` once it has succeeded."""
    getattr(get_executor(), method)(*arguments)
    return True
