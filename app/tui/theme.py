"""Colours and markers. Text names a style, such as ``good``, and the theme in force gives it a colour.

Every colour is one of the 256 that terminals share. The arms' are near Okabe and Ito's, which readers
with any common colour blindness can tell apart, and no meaning rests on colour alone.
"""

from rich.color import Color, blend_rgb
from rich.style import Style
from rich.text import Text
from rich.theme import Theme as Styles
from textual.theme import Theme

from shamrun.app.text import one_line
from shamrun.engine.protocol import REWARD_KINDS, Protocol, Reward
from shamrun.engine.views import Layout

MARKERS: dict[Reward, str] = {name: kind.marker for name, kind in REWARD_KINDS.items()}
"""By reward, which no two arms of a study share. So an arm keeps its look when others are added."""
OUTCOMES = {
    "pass": ("✓", "good"),
    "promoted": ("✓", "good"),
    "fail": ("✗", "bad"),
    "rejected": ("✗", "bad"),
    "inconclusive": ("?", "warn"),
}

_LONGEST_NAME = 24
# In the dark theme, then in the light.
_COLOURS = {
    "ground": (233, 231),
    "ink": (253, 234),
    "bar": (236, 254),
    "line": (240, 248),
    "muted": (246, 242),
    "accent": (75, 25),
    "good": (43, 29),
    "bad": (209, 160),
    "warn": (221, 130),
    **{f"arm.{name}": kind.colours for name, kind in REWARD_KINDS.items()},
}
_GROUNDS = {
    "selected": (238, 153),
    "band.verifiable": (17, 189),
    "band.shuffled": (236, 223),
    "band.random": (236, 194),
    "band.constant": (235, 254),
    "band.format": (236, 225),
}
HEAT_LEVELS = 5
_HEAT = {
    "up": ((17, 18, 19, 26, 33), (195, 153, 117, 75, 33)),
    "down": ((52, 88, 130, 166, 202), (230, 223, 216, 215, 208)),
}


def styles(light: bool, colourless: bool, truecolour: bool) -> Styles:
    found = {name: Style(color=_hex(pair[light])) for name, pair in _COLOURS.items()}
    found |= {name: Style(bgcolor=_hex(pair[light])) for name, pair in _GROUNDS.items()}
    found |= {name: found["accent"] + Style(bold=True) for name in ("key", "heading")}
    found["current"] = found["accent"] + Style(bold=True, reverse=True)
    found["fault"] = found["bad"] + Style(underline=True)
    if truecolour:  # the 256 have no faint dark colours, so there the placebos' bands are grey
        for reward in MARKERS:
            ground, ink = (
                Color.from_ansi(_COLOURS[n][light]).get_truecolor() for n in ("ground", f"arm.{reward}")
            )
            found[f"band.{reward}"] = Style(bgcolor=blend_rgb(ground, ink, 0.17).hex)
    if colourless:
        found["selected"] = Style(reverse=True)
    heat = {"flat": found["muted"], "dim": Style(dim=True) if colourless else found["line"]}
    heat["selected"] = found["ink"] + Style(reverse=True, bold=True)
    for sign, ramps in _HEAT.items():
        for level, fill in enumerate(ramps[light], 1):
            heat[f"{sign}{level}"] = Style(color=_hex((231, 16)[light]), bgcolor=_hex(fill), bold=level > 2)
    return Styles(found | {f"heat.{name}": style for name, style in heat.items()})


def theme(light: bool) -> Theme:
    colour = {name: _hex(pair[light]) for name, pair in (_COLOURS | _GROUNDS).items()}
    return Theme(
        name="light" if light else "dark",
        dark=not light,
        primary=colour["accent"],
        accent=colour["accent"],
        success=colour["good"],
        warning=colour["warn"],
        error=colour["bad"],
        foreground=colour["ink"],
        background=colour["ground"],
        surface=colour["ground"],
        panel=colour["bar"],
        boost=colour["bar"],
        variables={"border": colour["accent"], "border-blurred": colour["line"]},
    )


def arm(layout: Protocol | Layout, name: str, label: str | None = None) -> Text:
    """An arm's marker and name, in its colour."""
    reward = layout.rewards[name]
    short = name if len(name) <= _LONGEST_NAME else f"{name[:11]}…{name[-12:]}"
    return one_line(f"{MARKERS[reward]} {(label or name).replace(name, short)}", f"arm.{reward}")


def outcome(word: str, label: str | None = None) -> Text:
    mark, style = OUTCOMES[word]
    return Text.assemble((f"{mark} {label or word}", style), style="bold")


def _hex(number: int) -> str:
    return Color.from_ansi(number).get_truecolor().hex
