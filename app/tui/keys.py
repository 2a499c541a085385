"""Keys. One list for each screen or pane feeds the key bar, the help, the palette and the docs."""

from collections.abc import Callable, Iterable, Sequence
from typing import cast

from rich.text import Text
from textual.app import SystemCommand
from textual.binding import Binding
from textual.dom import DOMNode
from textual.markup import escape
from textual.widgets import Input, TextArea

FAR = 10**6
"""More rows than anything has."""
_NAMES = {
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "pageup": "PgUp",
    "pagedown": "PgDn",
    "escape": "Esc",
}


def key(keys: str, action: str, meaning: str, hint: str = "", shown_as: str | None = None) -> Binding:
    """A key with a ``hint`` stands in the key bar.

    Priority keys are handled in the order typed. Others pass through the focused widget first, so that
    over a slow link a key could reach the pane that the key before it had just left.
    """
    return Binding(keys, action, hint, priority=True, tooltip=meaning, key_display=shown_as)


EVERYWHERE = [
    key("?", "app.keys", "List every key"),
    key(":", "app.command_palette", "Find any action by its name"),
    key("w", "app.save_view", "Save the view as an SVG file in the current folder"),
    key("t", "app.light_or_dark", "Switch between the dark and the light theme"),
    key("ctrl+z", "app.suspend_process", "Suspend, until the shell's fg"),
    key("q,ctrl+c", "app.quit", "Quit; jobs go on, and unsaved edits are kept"),
]


def scrolling(what: str) -> list[Binding]:
    return [
        key("down,j", "move(1)", f"Down in {what}"),
        key("up,k", "move(-1)", f"Up in {what}"),
        key("pagedown", "page(1)", f"A page down in {what}"),
        key("pageup", "page(-1)", f"A page up in {what}"),
        key("home,g", f"move({-FAR})", f"To the start of {what}"),
        key("end,G", f"move({FAR})", f"To the end of {what}"),
    ]


def keys_of(owner: DOMNode | type[DOMNode]) -> list[Binding]:
    return cast(list[Binding], owner.BINDINGS)


def spelt(binding: Binding) -> list[str]:
    return [_NAMES.get(name) or (name.title() if name[1:] else name) for name in binding.key.split(",")]


def command(binding: Binding, call: Callable[[], object], place: str = "") -> SystemCommand:
    title = f"{place}: {binding.tooltip[0].lower()}{binding.tooltip[1:]}" if place else binding.tooltip
    return SystemCommand(escape(f"{title}  ( {spelt(binding)[0]} )"), "", call)


def is_typing(node: DOMNode) -> bool:
    return isinstance(node.screen.focused, Input | TextArea)


def hints(pairs: Iterable[tuple[str, str]]) -> Text:
    return Text("  ").join(Text.assemble((name, "key"), f" {hint}") for name, hint in pairs)


def key_bar(pairs: Sequence[tuple[str, str]], always: Sequence[tuple[str, str]], width: int) -> Text:
    """As many of ``pairs`` as fit, and ``always`` at the right."""
    right = hints(always)
    fitting = (hints(pairs[:count]) for count in range(len(pairs), -1, -1))
    left = next((text for text in fitting if text.cell_len + right.cell_len + 2 <= width), Text())
    return Text.assemble(left, " " * (width - left.cell_len - right.cell_len), right)


def hinted(owner: DOMNode) -> list[tuple[str, str]]:
    return [(b.key_display or spelt(b)[0], b.description) for b in keys_of(owner) if b.description]


def key_table(groups: dict[str, list[Binding]]) -> list[Text]:
    lines = []
    for title, bindings in groups.items():
        lines += [Text(), Text(title, "heading")]
        lines += [Text.assemble((f"{' '.join(spelt(b)):11}", "key"), b.tooltip) for b in bindings]
    return lines[1:]
