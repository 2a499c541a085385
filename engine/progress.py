"""How a job tells whoever runs it how far it has come."""


class Progress:
    """This one tells nobody."""

    def report(self, done: int, total: int) -> None:
        """Called when the work starts, and after each unit of it."""
